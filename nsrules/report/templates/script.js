const search = document.getElementById("search");
const relations = [...document.querySelectorAll(".relation")].map(element => ({
  element,
  cells: [...element.querySelector("summary").children].map(cell => cell.textContent),
  rules: [...element.querySelectorAll(".rule-text")].map(rule => ({
    row: rule.closest("tr"),
    text: rule.textContent.toLowerCase(),
  })),
}));
const MOST_OPENED = 5;

// Keep the rules that hold every word, and the relations that have such a rule or such a name.
function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(word => word);
  const matches = text => words.every(word => text.includes(word));
  let ruleCount = 0;
  for (const {element, cells, rules} of relations) {
    for (const {row, text} of rules) {
      row.hidden = !matches(text);
    }
    const kept = rules.filter(({row}) => !row.hidden).length;
    element.hidden = kept === 0 && !matches(cells[0].toLowerCase());
    ruleCount += kept;
  }
  const shown = relations.filter(({element}) => !element.hidden);
  if (words.length > 0) {
    for (const {element} of shown) {
      element.open = shown.length <= MOST_OPENED;
    }
  }
  const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
  document.getElementById("found").textContent = `${counted(shown.length, "relation")}, ${counted(ruleCount, "rule")}`;
}

// Sort by a column, and on a second click the other way. A relation without a figure goes last.
function sortBy(button, column) {
  const direction = button.dataset.order === "▴" ? -1 : 1;
  for (const other of button.parentElement.children) {
    delete other.dataset.order;
  }
  button.dataset.order = direction === 1 ? "▴" : "▾";
  const figure = ({cells}) => {
    const number = parseFloat(cells[column].replaceAll(",", ""));
    return Number.isNaN(number) ? Number.MAX_VALUE : direction * number;
  };
  const byName = (a, b) => direction * a.cells[0].localeCompare(b.cells[0]);
  relations.sort(column === 0 ? byName : (a, b) => figure(a) - figure(b));
  document.getElementById("relations").append(...relations.map(({element}) => element));
}

// A link to a rule must find it shown, whatever has been searched for or closed.
function reveal(link) {
  search.value = "";
  filter();
  document.getElementById(link.hash.slice(1)).closest("details").open = true;
}

document.querySelectorAll("#sorting button").forEach((button, column) => {
  button.addEventListener("click", () => sortBy(button, column));
});
document.querySelectorAll(".fact td a").forEach(link => {
  link.addEventListener("click", () => reveal(link));
});
search.addEventListener("input", filter);
search.value = new URLSearchParams(location.search).get("search") ?? "";
filter();
if (search.value) {
  document.getElementById("rules").scrollIntoView();
}
