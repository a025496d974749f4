const filters = [...document.querySelectorAll("#filters select")];
function applyFilters() {
  const cards = [...document.querySelectorAll("#cards .card")];
  for (const card of cards) {
    card.hidden = filters.some((f) => f.value && card.dataset[f.name] !== f.value);
  }
  const shown = cards.filter((card) => !card.hidden).length;
  document.getElementById("shown").textContent = `${shown} of ${cards.length} shown`;
}
filters.forEach((filter) => filter.addEventListener("change", applyFilters));
// After Back, the browser restores the menus late, and with no change event.
addEventListener("pageshow", () => setTimeout(applyFilters));
applyFilters();
