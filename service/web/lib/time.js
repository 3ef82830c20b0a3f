export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** It does not come while the tab is hidden, so a loop that waits for it rests then. */
export const nextPaint = () => new Promise(requestAnimationFrame);
