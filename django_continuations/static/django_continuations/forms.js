// Helps the server to act on a form only once.
"use strict";
{
  // The second click of a double click would hide the answer to the first, or land on the next page.
  document.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest(".dc-button, [name=index]")) event.preventDefault();
  });

  // The Back button fetches a form anew, with a new key. Give it the key that it was sent with.
  document.addEventListener("submit", (event) => {
    const input = event.target.querySelector(".dc-form [name=_form_key]");
    if (!input) return;
    const isBack = performance.getEntriesByType("navigation")[0]?.type === "back_forward";
    if (isBack && history.state?.formKey) input.value = history.state.formKey;
    else history.replaceState({ formKey: input.value }, "");
  });
}
