// The labels of charts that are cut or cover another. The boxes of two slanted ones overlap where their text does not.
[...document.querySelectorAll(".js-plotly-plot")].flatMap(chart => {
  const frame = chart.getBoundingClientRect();
  const labels = [...chart.querySelectorAll(".main-svg text")]
    .map(text => [text.textContent, text.getBoundingClientRect(), /rotate\((?!0|-?90)/.test(text.getAttribute("transform"))])
    .filter(([words, box]) => words.trim() && box.width);
  const isCut = box => box.left < frame.left - 1 || box.right > frame.right + 1 || box.top < frame.top - 1 || box.bottom > frame.bottom + 1;
  const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2 && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
  return labels.flatMap(([words, box, slants], n) => [
    ...isCut(box) ? [`${chart.id}: ${words} is cut`] : [],
    ...labels.slice(0, n).filter(other => !(slants && other[2]) && overlap(box, other[1])).map(other => `${chart.id}: ${words} covers ${other[0]}`),
  ]);
})
