// Folds a long table or list to its first rows, with a search box and a way to the rest.

const FIRST_ROWS = 10;

function foldListing(listing) {
  const items = [...listing.querySelector("[data-items]").children];
  if (items.length <= FIRST_ROWS) return;
  const name = listing.dataset.name;
  const button = element("button", { ariaExpanded: "false" });
  const filter = element("input", { type: "search", placeholder: `Search the ${name}`, ariaLabel: `Search the ${name}` });
  const show = () => {
    const [wanted, isOpen] = [filter.value.trim().toLowerCase(), button.ariaExpanded === "true"];
    const found = items.filter((item) => item.textContent.toLowerCase().includes(wanted));
    const shown = new Set(isOpen ? found : found.slice(0, FIRST_ROWS));
    for (const item of items) item.hidden = !shown.has(item);
    const count = found.length.toLocaleString("en");
    button.disabled = found.length <= FIRST_ROWS;
    button.textContent = button.disabled ? `${count} found` : isOpen ? `Show the first ${FIRST_ROWS}` : `Show all ${count} ${name}`;
  };
  button.onclick = () => {
    button.ariaExpanded = String(button.ariaExpanded !== "true");
    show();
  };
  filter.oninput = show;
  listing.append(element("div", { className: "controls" }, button, filter));
  show();
}
