const figures = [...document.querySelectorAll('figure.ow-plot')];
figures.forEach((figure) => {
    const { data, layout } = JSON.parse(figure.firstElementChild.textContent);
    figure.replaceChildren();
    Plotly.newPlot(figure, data, layout, { responsive: true, displaylogo: false, showSendToCloud: false });
});

// A browser prints without waiting for plots to follow the paper's width, so they are given it beforehand.
addEventListener('beforeprint', () => figures.forEach((figure) => Plotly.relayout(figure, { width: 680 })));
addEventListener('afterprint', () => figures.forEach((figure) => Plotly.relayout(figure, { width: null })));
