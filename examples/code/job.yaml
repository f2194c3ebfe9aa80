# Needs Python, Node and Ruby, and no model. Copy this folder, commit it to a new repository, and
# run `driver run job.yaml`. With `sandbox: {image: ruby:3}` on a unit, the image supplies the
# language.
job:
  id: stock-report
  goal: Turn the orders into a report.
plan:
  units:
    - id: totals
      code:
        lang: python
        source: |
          import collections, csv, json
          totals = collections.Counter()
          with open("orders.csv") as orders:
              for order in csv.DictReader(orders):
                  totals[order["tea"]] += int(order["grams"])
          with open("totals.json", "w") as file:
              json.dump(totals, file)
      verify: "grep -q '\"Assam\": 300' totals.json"

    - id: table
      depends_on: [totals]
      code:
        lang: node
        source: |
          const rows = Object.entries(require("./totals.json")).map(([tea, grams]) => `| ${tea} | ${grams} |\n`);
          require("fs").writeFileSync("table.md", `| Tea | Grams |\n| --- | --- |\n${rows.join("")}`);
      verify: grep -qx '| Sencha | 100 |' table.md

    - id: headline
      depends_on: [totals]
      code:
        lang: ruby
        source: |
          require "json"
          tea, = JSON.parse(File.read("totals.json")).max_by { |_, grams| grams }
          File.write("headline.md", "# #{tea} sells best\n\n")
      verify: grep -q 'Assam sells best' headline.md

    - id: report
      depends_on: [table, headline]
      code:
        lang: shell
        source: cat headline.md table.md >report.md
      verify: test "$(wc -l <report.md)" -eq 6
