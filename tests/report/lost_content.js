// What a reader cannot get at: a box that cuts its content with no sign of it, or that a keyboard cannot scroll, and
// text that wraps to one word a line.
[...document.querySelectorAll("main *:not(.js-plotly-plot *)")].flatMap(element => {
  if (!element.checkVisibility()) return [];
  const style = getComputedStyle(element), start = element.textContent.trim().slice(0, 40);
  const scrolls = style.overflow !== "visible" && !element.matches("input, select");
  const isSigned = element.tabIndex === 0 && getComputedStyle(element, "::before").content.includes("Scroll");
  const words = element.textContent.trim().split(/\s+/).length, range = document.createRange();
  range.selectNodeContents(element);
  const lines = element.matches("td") && !element.children.length ? range.getClientRects().length : 0;
  return [
    ...scrolls && element.scrollHeight > element.clientHeight + 1 ? [`${start} is cut below`] : [],
    ...scrolls && element.scrollWidth > element.clientWidth + 1 && !(isSigned && innerWidth > 600) ? [`${start} is cut at the side`] : [],
    ...innerWidth < 600 && words > 3 && lines >= words ? [`${start} has one word a line`] : [],
  ];
})
