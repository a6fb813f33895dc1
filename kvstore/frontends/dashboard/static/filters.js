// Keep the filter of a view in the URL, as in `#locks?filter=deploy`, so that reloads and links work.

function follow(input) {
  const view = `#${input.closest("[data-view]").dataset.view}`;
  function read() {
    const [name, query] = location.hash.split("?");
    const filter = new URLSearchParams(query).get("filter") ?? "";
    if (name !== view || filter === input.value) return;
    input.value = filter;
    input.dispatchEvent(new Event("input"));
  }
  input.addEventListener("input", () => {
    const query = input.value && `?${new URLSearchParams({ filter: input.value })}`;
    history.replaceState(null, "", view + query);
  });
  addEventListener("hashchange", read);
  read();
}

document.querySelectorAll("input.filter").forEach(follow);
