// Shows any two models side by side, on one scale.

function addComparison(comparison) {
  const rescalers = new WeakMap();
  const share = () => {
    const figures = [...comparison.querySelectorAll(".chart")];
    const top = Math.max(...figures.map((figure) => Number(figure.dataset.top)));
    for (const figure of figures) {
      if (!rescalers.has(figure)) rescalers.set(figure, addChart(figure));
      rescalers.get(figure)(top);
    }
  };
  for (const select of comparison.querySelectorAll("select")) {
    select.onchange = async () => {
      const innerHTML = await viewHtml(select.value);
      select.parentElement.querySelector(".model").replaceWith(element("div", { innerHTML }).querySelector(".model"));
      share();
    };
  }
  share();
}
