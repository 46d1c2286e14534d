// Gradio runs this with `element` and `trigger` in scope.
element.addEventListener("click", (event) => {
  const button = event.target.closest("button[data-page]");
  if (!button) return;
  trigger("select", { page: Number(button.dataset.page) });
  element.querySelector(".pager").scrollIntoView({ block: "nearest" });
});
