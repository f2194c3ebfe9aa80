// Runs in an isolated world, where the page's scripts cannot replace what it calls. All that comes
// from a job arrives as an argument. An operation returns {value}, or {wait} with the reason to
// try again later, or {fail, fix}.
async function run(operation, ...args) {
  class Halt {
    constructor(reply) {
      this.reply = reply;
    }
  }
  const wait = (reason) => {
    throw new Halt({ wait: reason });
  };
  const fail = (reason, fix) => {
    throw new Halt({ fail: reason, fix });
  };

  const squeeze = (text) => (text ?? "").replace(/\s+/g, " ").trim();
  const parentOf = (node) => node.assignedSlot ?? node.parentElement ?? node.parentNode?.host;
  const hostOf = (node) => node.parentElement ?? node.parentNode?.host;
  const isBelow = (node, root, up = parentOf) => {
    for (let above = up(node); above; above = up(above)) if (above === root) return true;
    return root === document && node.ownerDocument === document;
  };
  const isButtonInput = (e) => e.localName === "input" && ["button", "submit", "reset"].includes(e.type);
  const describe = (e) => {
    const tag = e.localName + (e.id ? `#${e.id}` : e.classList[0] ? `.${e.classList[0]}` : "");
    return `<${tag}> ${JSON.stringify(squeeze(e.textContent).slice(0, 40))}`;
  };

  function below(root, found = []) {
    if (root.shadowRoot) below(root.shadowRoot, found);
    for (const element of root.querySelectorAll("*")) {
      found.push(element);
      if (element.shadowRoot) below(element.shadowRoot, found);
    }
    return found;
  }

  function isRendered(e) {
    const owner = e.closest("select") ?? e;
    if (getComputedStyle(owner).display === "contents") return isRendered(parentOf(owner));
    return owner.checkVisibility({ checkVisibilityCSS: true });
  }

  function isVisible(e) {
    if (!isRendered(e)) return false;
    let boxed = e;
    if (getComputedStyle(e).display === "contents") {
      boxed = document.createRange();
      boxed.selectNodeContents(e);
    }
    const box = boxed.getBoundingClientRect();
    return box.width > 0 && box.height > 0;
  }

  // What a reader sees in an element. `innerText` stops at a shadow root.
  function shownText(node) {
    if (node.nodeType === Node.TEXT_NODE) return node.data;
    if (node.nodeType !== Node.ELEMENT_NODE) return "";
    if (!node.shadowRoot && node.localName !== "slot" && !node.querySelector("slot") &&
        !below(node).some((e) => e.shadowRoot)) {
      return node.innerText ?? node.textContent;
    }
    const assigned = node.assignedNodes?.({ flatten: true });
    const children = assigned?.length ? assigned : (node.shadowRoot ?? node).childNodes;
    const piece = (child) => {
      if (child.nodeType !== Node.ELEMENT_NODE) return shownText(child);
      if (!isRendered(child)) return "";
      const inline = /^(inline|contents)/.test(getComputedStyle(child).display);
      return inline ? shownText(child) : `\n${shownText(child)}\n`;
    };
    return [...children].map(piece).join("");
  }

  function readable(e) {
    if (e.localName === "select") return [...e.selectedOptions].map((option) => option.label).join(", ");
    return ["input", "textarea"].includes(e.localName) ? e.value : shownText(e);
  }

  // Matches a selector across open shadow roots, as if each were its host's children.
  function byCss(selector, root) {
    const all = below(root);
    const plain = new Set(root.querySelectorAll(selector));
    if (!root.shadowRoot && !all.some((e) => e.shadowRoot)) return [...plain];
    const cuts = [];
    const masked = selector.replace(/\\.|"(\\.|[^"])*"|'(\\.|[^'])*'/g, (s) => "_".repeat(s.length));
    for (const gap of masked.matchAll(/\s*>\s*|\s+/g)) {
      const [left, right] = [selector.slice(0, gap.index), selector.slice(gap.index + gap[0].length)];
      if (CSS.supports(`selector(${left})`) && CSS.supports(`selector(${right})`)) cuts.push([left, right]);
    }
    const matches = (e, part) => e.matches(part) || cuts.some(([left, right]) => {
      if (left.length >= part.length) return false;
      const inner = right.slice(0, right.length - (selector.length - part.length));
      if (!e.getRootNode().host || !e.matches(inner)) return false;
      for (let above = e.getRootNode().host; above; above = hostOf(above)) if (matches(above, left)) return true;
      return false;
    });
    return all.filter((e) => plain.has(e) || (e.getRootNode().host && matches(e, selector)));
  }

  function byText(fits, root) {
    const texts = new Map();
    const textOf = (node) => {
      if (node.nodeType === Node.TEXT_NODE) return node.data;
      if (["head", "script", "style", "noscript"].includes(node.localName)) return "";
      if (node.localName === "br") return " ";
      if (!texts.has(node)) {
        const children = [...(node.shadowRoot?.childNodes ?? []), ...node.childNodes];
        texts.set(node, isButtonInput(node) ? node.value : children.map(textOf).join(""));
      }
      return texts.get(node);
    };
    const holders = below(root).filter((e) => !e.closest("head") && fits(textOf(e)));
    const outer = new Set(holders.map(hostOf));
    return holders.filter((e) => !outer.has(e));
  }

  function labelsOf(e) {
    const ids = e.getAttribute("aria-labelledby")?.split(/\s+/) ?? [];
    const named = ids.map((id) => e.getRootNode().getElementById(id)?.textContent ?? "").join(" ");
    // A label that wraps its control would otherwise hold the control's options.
    const own = (label) => label.textContent.replace(label.contains(e) ? e.textContent : "", "");
    return [named, e.getAttribute("aria-label"), ...[...(e.labels ?? [])].map(own)];
  }

  function search({ by, value, exact }, root, withRole) {
    const fits = (text) => exact
      ? squeeze(text) === squeeze(value)
      : squeeze(text).toLowerCase().includes(squeeze(value).toLowerCase());
    switch (by) {
      case "css": return byCss(value, root);
      case "text": return byText(fits, root);
      case "role": return below(root).filter((e) => withRole.has(e));
      case "label": return below(root).filter((e) => labelsOf(e).some(fits));
      case "placeholder": return below(root).filter((e) => fits(e.getAttribute("placeholder")));
      case "test_id": return below(root).filter((e) => e.getAttribute("data-testid") === value);
      case "xpath": {
        const path = root !== document && value.startsWith("/") ? `.${value}` : value;
        const found = document.evaluate(path, root, null, XPathResult.ORDERED_NODE_SNAPSHOT_TYPE);
        const nodes = Array.from({ length: found.snapshotLength }, (_, i) => found.snapshotItem(i));
        return nodes.filter((node) => node.nodeType === Node.ELEMENT_NODE);
      }
    }
  }

  function only(found, strict, usable, otherwise) {
    if (found.length === 0) wait("no element matches");
    const fit = found.filter(usable);
    if (fit.length === 0) wait(`${describe(found[0])} ${otherwise}`);
    if (strict && fit.length > 1) {
      wait(`${fit.length} elements match (${fit.slice(0, 3).map(describe).join(", ")}); ` +
        "choose one with `exact`, `nth` or `within`");
    }
    return fit[0];
  }

  const control = (e) => (e.localName === "label" && e.control) || e;
  const isTick = (e) => e.localName === "input" && ["checkbox", "radio"].includes(e.type);
  // A styled checkbox is often hidden behind its label, and the label is what a person clicks.
  const face = (e) => {
    const box = e.getBoundingClientRect();
    const hidden = isTick(e) && (!isVisible(e) || box.width <= 1 || box.right < 0);
    return (hidden && [...e.labels].find(isVisible)) || e;
  };

  function requireEnabled(e) {
    if (!e.isConnected) wait("the element was removed");
    const owner = control(e).closest("button, input, select, textarea") ?? e;
    if (owner.matches(":disabled") || e.closest("[aria-disabled=true]")) wait(`${describe(e)} is disabled`);
  }

  // Callbacks are never called in a frame that may not run scripts, but animations do end there.
  const scriptless = matchMedia("(scripting: none)").matches;
  function briefAnimation() {
    const animation = new Animation(new KeyframeEffect(null, null, 1));
    animation.play();
    return animation.finished.then(() => true);
  }

  // False if none comes, as in a frame that is off the screen.
  const nextFrame = () => scriptless ? briefAnimation() : new Promise((resolve) => {
    requestAnimationFrame(() => resolve(true));
    setTimeout(() => resolve(false), 1000);
  });

  function requireOnTop(e, { x, y }) {
    let hit = document.elementFromPoint(x, y);
    for (let inner; (inner = hit?.shadowRoot?.elementFromPoint(x, y)) && inner !== hit; ) hit = inner;
    if (!hit) wait(`${describe(e)} is outside the window`);
    const target = e.closest("button, a[href], [role=button]") ?? e;
    const reaches = (goal) => hit === goal || isBelow(hit, goal) || isBelow(goal, hit, (n) => n.getRootNode().host);
    if (![target, ...(e.labels ?? [])].some(reaches)) wait(`${describe(e)} is covered by ${describe(hit)}`);
  }

  const announce = (e) => {
    e.dispatchEvent(new Event("input", { bubbles: true, composed: true }));
    e.dispatchEvent(new Event("change", { bubbles: true }));
  };

  function takeFocus(e) {
    requireEnabled(e);
    e.focus();
    if (!e.matches(":focus-within") && !e.isContentEditable) wait(`${describe(e)} does not take the focus`);
  }

  const operations = {
    find(locator, roots, ...withRole) {
      let found;
      try {
        const candidates = new Set(withRole);
        found = [...new Set((roots ?? [document]).flatMap((root) => search(locator, root, candidates)))];
      } catch (error) {
        if (!["SyntaxError", "TypeError"].includes(error.name)) throw error;
        fail(`${JSON.stringify(locator.value)} is not a valid selector`, "Correct it, or find the element by `text`, `role` or `label`.");
      }
      return locator.nth === null ? found : [found.at(locator.nth)].filter(Boolean);
    },
    visibleOne: (found, strict) => only(found, strict, (e) => isVisible(face(e)), "is not visible"),
    anyOne: (found, strict) => only(found, strict, () => true),
    control,
    count: (found) => found.length,
    visible: (found) => found.filter(isVisible).map(describe).slice(0, 1),
    texts: (found) => found.map(readable),
    shownTexts: (found) => found.filter((e) => e.localName === "title" || isRendered(e)).map(readable),
    isFileInput: (e) => e.localName === "input" && e.type === "file",
    loaded: () => document.readyState === "complete" || wait("the page has not finished loading"),
    address: () => location.href,
    turn: () => scriptless ? briefAnimation() : new Promise((resolve) => setTimeout(resolve)),
    reveal: (e) => e.scrollIntoViewIfNeeded(),

    // The point to click, once the element is still and nothing covers it. Each attempt scrolls
    // differently, to get out from under a fixed header or footer.
    async aim(element, attempt, mustBeEnabled) {
      const e = face(element);
      if (mustBeEnabled) requireEnabled(element);
      const block = ["nearest", "center", "end", "start"][attempt % 4];
      e.scrollIntoView({ block, inline: "nearest", behavior: "instant" });
      const place = () => JSON.stringify(e.getBoundingClientRect());
      await nextFrame();
      const before = place();
      for (let frame = 0; frame < 2; frame++) {
        if (!(await nextFrame())) wait("the page is not being drawn");
        if (place() !== before) wait(`${describe(e)} is still moving`);
      }
      if (mustBeEnabled) requireEnabled(element);
      for (const box of e.getClientRects()) {
        const [left, right] = [Math.max(box.left, 0), Math.min(box.right, innerWidth)];
        const [top, bottom] = [Math.max(box.top, 0), Math.min(box.bottom, innerHeight)];
        if (left >= right || top >= bottom) continue;
        const point = { x: (left + right) / 2, y: (top + bottom) / 2 };
        requireOnTop(e, point);
        return point;
      }
      wait(`${describe(e)} is outside the window`);
    },

    // Turns a point inside a frame into a point of the document around it.
    outward(frame, inner) {
      const [box, style] = [frame.getBoundingClientRect(), getComputedStyle(frame)];
      const point = {
        x: box.left + (frame.clientLeft + parseFloat(style.paddingLeft) + inner.x) * box.width / frame.offsetWidth,
        y: box.top + (frame.clientTop + parseFloat(style.paddingTop) + inner.y) * box.height / frame.offsetHeight,
      };
      requireOnTop(frame, point);
      return point;
    },

    // The browser's own word that a press would reach the element. In quirks mode, a bare `:hover`
    // matches only links.
    hovered(element) {
      const e = face(element);
      const target = e.closest("button, a[href], [role=button]") ?? e;
      return target.matches(":is(:hover)") || wait(`the mouse does not reach ${describe(e)}`);
    },

    focus(e) {
      const had = e.matches(":focus");
      takeFocus(e);
      if (!had && e.selectionStart != null) e.setSelectionRange(e.value.length, e.value.length);
    },

    // Returns true if the text is still to be typed over the selection.
    beginFill(e, text) {
      const isField = ["input", "textarea"].includes(e.localName);
      if (isField ? isTick(e) || isButtonInput(e) || e.type === "file" : !e.isContentEditable) {
        fail(`${describe(e)} does not take text`, "Name a text field, or use `select`, `check` or `upload`.");
      }
      if (e.readOnly) wait(`${describe(e)} is read-only`);
      takeFocus(e);
      const refuse = () => fail(`a ${e.type} field does not take ${JSON.stringify(text)}`,
        "Write the value in the field's own format, such as 12.5 or 2030-01-31.");
      if (e.type === "number" && Number.isNaN(Number(text))) refuse();
      if (["color", "date", "datetime-local", "month", "range", "time", "week"].includes(e.type)) {
        e.value = text;
        if (e.value.toLowerCase() !== text.toLowerCase()) refuse();
        announce(e);
        return false;
      }
      if (isField) e.select();
      else getSelection().selectAllChildren(e);
      return true;
    },

    select(e, wanted) {
      if (e.localName !== "select") fail(`${describe(e)} is not a <select>`, "Click it, and then click the option.");
      if (wanted.length > 1 && !e.multiple) fail(`${describe(e)} takes one option`, "Name only one.");
      takeFocus(e);
      const options = [...e.options].filter((option) => !option.matches(":disabled"));
      const chosen = wanted.map((name) =>
        options.find((option) => option.value === name) ??
        options.find((option) => squeeze(option.label) === squeeze(name)) ??
        wait(`there is no option ${JSON.stringify(name)} among ${JSON.stringify(options.slice(0, 20).map((o) => o.label))}`));
      e.selectedIndex = -1;
      for (const option of chosen) option.selected = true;
      announce(e);
    },

    checked(e) {
      if (isTick(e)) return e.checked;
      if (e.hasAttribute("aria-checked")) return e.getAttribute("aria-checked") === "true";
      fail(`${describe(e)} is not a checkbox, radio button or switch`, "Name the box or its label, or use `click`.");
    },
  };

  try {
    return { value: await operations[operation](...args) };
  } catch (thrown) {
    if (thrown instanceof Halt) return thrown.reply;
    throw thrown;
  }
}
