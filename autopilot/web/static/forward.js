// Redirects a plain URL, as in a bookmark or a notification, to the board's base path. Only a
// browser that has signed in knows that path, and local storage is separate per port.
const base = localStorage.getItem("base");
if (base && /^\/($|inbox|report|issues\/|decisions|dream|health)/.test(location.pathname)) {
  location.replace(base + location.pathname + location.search);
}
