// Folds a long table or list to its first rows, with a search box above it and a way to the rest.

const FIRST_ROWS = 10;

// The items that have every word, in any order and letter case. Nodes are known by their short names, so where
// nothing has `gpu-06.example.com`, `gpu-06` will do.
function matching(items, textOf, query) {
  const words = query.toLowerCase().split(/[\s,]+/).filter(Boolean);
  const having = (wanted) => items.filter((item) => wanted.every((word) => textOf(item).toLowerCase().includes(word)));
  const found = having(words);
  return found.length ? found : having(words.map((word) => word.replace(/^([\w-]*[a-z][\w-]*)\..*/, "$1")));
}

// Returns the function that shows those of the group's items that were found.
function foldGroup(group, name) {
  const items = [...group.children];
  const button = element("button", { className: "unfold", ariaExpanded: "false" });
  let found = items;
  const show = () => {
    const isOpen = button.ariaExpanded === "true";
    const places = new Map(found.map((item, place) => [item, place]));
    for (const item of items) {
      item.hidden = !places.has(item);
      item.classList.toggle("folded", !isOpen && places.get(item) >= FIRST_ROWS);
    }
    button.hidden = found.length <= FIRST_ROWS;
    button.textContent = isOpen ? `Show the first ${FIRST_ROWS}` : `Show all ${found.length.toLocaleString("en")} ${name}`;
  };
  button.onclick = () => {
    button.ariaExpanded = String(button.ariaExpanded !== "true");
    show();
  };
  (group.closest(".scroll") ?? group).after(button);
  show();
  return (matches) => {
    found = matches.filter((item) => item.parentElement === group);
    show();
  };
}

function foldListing(listing) {
  const groups = [...listing.querySelectorAll("[data-items]")];
  const items = groups.flatMap((group) => [...group.children]);
  if (items.length <= FIRST_ROWS) return;
  const name = listing.dataset.name;
  const shows = groups.map((group) => foldGroup(group, name));
  const filter = element("input", { type: "search", placeholder: `Search the ${name}`, ariaLabel: `Search the ${name}` });
  const count = element("span", { role: "status" });
  filter.oninput = () => {
    const found = matching(items, (item) => item.textContent, filter.value);
    count.textContent = filter.value.trim() && `${found.length.toLocaleString("en")} found`;
    shows.forEach((show) => show(found));
    for (const details of listing.querySelectorAll(":scope > details")) {
      details.open = found.length < items.length && found.some((item) => details.contains(item));
    }
  };
  listing.prepend(element("div", { className: "controls" }, filter, count));
}
