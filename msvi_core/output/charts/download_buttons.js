// Gives each Plotly chart on the page, now or later, buttons that save it as SVG and as PNG.
// The browser draws the file itself, so nothing is sent anywhere.
(() => {
  if (window.msviDownloadButtons) return;
  window.msviDownloadButtons = true;

  // A file is dark on white, for print, whatever the page's theme.
  const axis = { automargin: true, zeroline: false, gridcolor: "#E8EAEE" };
  const font = { family: "Helvetica, Arial, sans-serif", size: 12, color: "#262A33" };
  const onWhite = { font, paper_bgcolor: "white", plot_bgcolor: "white", xaxis: axis, yaxis: axis };

  const save = (chart, format) => {
    const title = chart.querySelector(".gtitle")?.textContent ?? "chart";
    const figure = { data: chart.data, layout: { ...chart.layout, template: { layout: onWhite } } };
    window.Plotly.downloadImage(JSON.parse(JSON.stringify(figure)), {
      format,
      filename: title.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "").slice(0, 80),
      width: 900,
      height: chart.layout.height,
      scale: format === "png" ? 3 : 1,
    });
  };

  const addButtons = (chart) => {
    const bar = document.createElement("div");
    bar.className = "chart-downloads";
    bar.style.cssText = "position:absolute;top:4px;right:4px;display:flex;gap:4px;z-index:5";
    for (const format of ["svg", "png"]) {
      const button = document.createElement("button");
      button.textContent = format.toUpperCase();
      button.title = `Download this chart as ${button.textContent}`;
      button.style.cssText =
        "font:11px sans-serif;padding:3px 7px;cursor:pointer;color:inherit;opacity:.7;" +
        "background:none;border:1px solid #8886;border-radius:5px";
      button.addEventListener("click", () => save(chart, format));
      bar.append(button);
    }
    chart.style.position = "relative";
    chart.append(bar);
  };

  // Plotly draws a file in a hidden copy directly under the body, which needs no buttons.
  const addMissing = () => {
    for (const chart of document.querySelectorAll(":not(body) > .js-plotly-plot")) {
      if (chart.data?.length && !chart.querySelector(".chart-downloads")) addButtons(chart);
    }
  };
  new MutationObserver(addMissing).observe(document.body, { childList: true, subtree: true });
  addMissing();
})();
