# Needs Chromium and Python, and no model. Copy this folder, commit it to a new repository, and
# run `driver run job.yaml`.
job:
  id: tea-shop
  goal: Put a new tea on sale, and publish the price list.
plan:
  units:
    # With `brief` in place of `code`, an agent does this unit against the same check.
    - id: add-tea
      code:
        lang: python
        source: |
          import json, pathlib
          file = pathlib.Path("site/teas.json")
          teas = json.loads(file.read_text()) + [{"name": "Oolong", "price": 7}]
          file.write_text(json.dumps(teas, indent=2) + "\n")
      verify_browser:
        serve: python3 -m http.server --bind 127.0.0.1 --directory site $PORT
        actions:
          - goto: /
          - expect_count: [li, 3]
          - fill: [{label: Search}, oo]
          - expect: ["#teas", {equals: "Oolong: 7"}]
          - expect_no_errors: true

    - id: price-list
      depends_on: [add-tea]
      browser:
        serve: python3 -m http.server --bind 127.0.0.1 --directory site $PORT
        actions:
          - goto: /
          - wait: {text: Oolong}
          - download: [{role: button, name: Export}, prices.csv]
          - screenshot: shop.png
      verify: grep -qx Oolong,7 prices.csv && test -s shop.png
