// Show one panel of each table at a time. Without JavaScript, all panels are visible.
for (const selector of document.querySelectorAll(".panel-selector")) {
  const select = selector.querySelector("select");
  const panels = selector.parentElement.querySelectorAll(".scroll");
  const showSelectedPanel = () => {
    for (const [index, panel] of panels.entries()) {
      panel.hidden = index !== select.selectedIndex;
    }
  };
  select.addEventListener("change", showSelectedPanel);
  showSelectedPanel();
  selector.hidden = false;
}

// Expand a collapsed table when the URL fragment points to it.
function expandTargetTable() {
  document.querySelector("details:target")?.setAttribute("open", "");
}
addEventListener("hashchange", expandTargetTable);
expandTargetTable();
