// Reloads the page after a new build. The server of `farm dashboard --serve` adds this script.
"use strict";

{
  const { build } = document.currentScript.dataset;
  setInterval(async () => {
    const response = await fetch("build", { cache: "no-store" }).catch(() => null);
    if (response?.ok && (await response.text()) !== build) location.reload();
  }, 2000);
}
