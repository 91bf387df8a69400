// Steps through the recorded invocation. A step holds only what it changed, so the variables at
// one are gathered from all steps up to it.
function showStepper(stepper) {
  const { files, globals, steps: packed, calls } = JSON.parse(stepper.dataset.steps);
  const steps = packed.map(([file, line, call, changed, read, wrote]) => {
    return { file, line, call, changed, read, wrote, depth: calls[call][3] };
  });
  const isGlobal = new Set(globals);
  const [slider, status, sources, values] = ["number", "status", "sources", "values"].map((id) =>
    document.getElementById(`step-${id}`),
  );
  let at = steps.length - 1;

  function element(tag, text) {
    const made = document.createElement(tag);
    made.textContent = text ?? "";
    return made;
  }

  function table(caption, rows, changed = []) {
    const made = element("table");
    made.append(element("caption", caption));
    for (const [name, value] of rows) {
      const row = made.insertRow();
      row.classList.toggle("changed", changed.some(([other]) => other === name));
      for (const text of [name, value]) row.insertCell().append(element("code", text));
    }
    made.hidden = made.rows.length === 0;
    return made;
  }

  function showValues(step) {
    const [locals, shared] = [new Map(), new Map()];
    for (const earlier of steps.slice(0, at + 1)) {
      for (const [name, value] of earlier.changed) {
        if (isGlobal.has(name)) shared.set(name, value);
        else if (earlier.call === step.call) locals.set(name, value);
      }
    }
    const stack = [];
    for (let call = step.call, line = step.line; call !== null; ) {
      stack.push([calls[call][0], `line ${line ?? "?"}`]);
      [, call, line] = calls[call];
    }
    values.replaceChildren(
      table("Variables", locals, step.changed),
      table("Globals", shared, step.changed),
      table("Read here", step.read),
      table("Written here", step.wrote),
      table("Call stack", stack),
    );
  }

  function go(to) {
    at = Math.max(0, Math.min(to, steps.length - 1));
    const step = steps[at];
    slider.value = at + 1;
    status.textContent = `Step ${at + 1} of ${steps.length}: ${files[step.file] ?? "?"}:${step.line}`;
    [...sources.children].forEach((source, file) => (source.hidden = file !== step.file));
    sources.querySelector(".current")?.classList.remove("current");
    const line = sources.children[step.file]?.querySelector(`[data-line="${step.line}"]`);
    if (line) {
      line.classList.add("current");
      sources.scrollTop = line.offsetTop - sources.clientHeight / 2;
    }
    showValues(step);
  }

  function following(isWanted) {
    const found = steps.findIndex((step, index) => index > at && isWanted(step));
    return found < 0 ? steps.length - 1 : found;
  }

  const moves = {
    first: () => 0,
    back: () => at - 1,
    next: () => at + 1,
    over: () => following((step) => step.depth <= steps[at].depth),
    out: () => following((step) => step.depth < steps[at].depth),
    last: () => steps.length - 1,
  };
  for (const [id, move] of Object.entries(moves)) {
    document.getElementById(`step-${id}`).addEventListener("click", () => go(move()));
  }
  slider.addEventListener("input", () => go(slider.value - 1));
  sources.addEventListener("click", (event) => {
    const line = Number(event.target.closest(".line")?.dataset.line);
    const isThere = (step) => step.file === steps[at].file && step.line === line;
    const later = steps.findIndex((step, index) => index > at && isThere(step));
    const found = later < 0 ? steps.findIndex(isThere) : later;
    if (found >= 0) go(found);
  });
  go(at);
}

if (document.getElementById("stepper")) showStepper(document.getElementById("stepper"));
