// Sorting and playback happen in the browser. The listener is on the document, since tables are redrawn.
document.addEventListener("click", (event) => {
  const heading = event.target.closest(".ranking thead th");
  const playButton = event.target.closest("button[data-audio-url]");
  const jumpLink = event.target.closest("a[data-jump]");
  if (heading) sortBy(heading);
  if (playButton) playClip(playButton);
  if (jumpLink) {
    event.preventDefault();
    document.querySelector(jumpLink.getAttribute("href")).scrollIntoView({ behavior: "smooth" });
  }
});

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const getValue = (row) => {
    const cell = row.cells[heading.cellIndex];
    return cell.dataset.value ?? cell.textContent.trim();
  };
  const rows = [...body.rows].sort((first, second) => {
    const [a, b] = [getValue(first), getValue(second)];
    if (a === "" || b === "") return (a === "") - (b === ""); // Empty cells go last in both directions.
    return sign * (isNaN(a - b) ? a.localeCompare(b) : a - b);
  });
  for (const cell of heading.parentElement.cells) cell.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  body.append(...rows);
}

// The clip is fetched whole, because Safari will not play from a server that ignores ranges.
async function playClip(button) {
  const url = button.dataset.audioUrl;
  const response = await fetch(url).catch(() => null);
  const player = document.createElement(response?.ok ? "audio" : "em");
  if (response?.ok) {
    Object.assign(player, { controls: true, autoplay: true, src: URL.createObjectURL(await response.blob()) });
  } else {
    player.textContent = response ? await response.text() : "The server did not respond.";
  }
  // The button may have been reused for another clip meanwhile.
  if (button.dataset.audioUrl === url) button.replaceWith(player);
}
