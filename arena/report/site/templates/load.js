// Loads the scripts in data/, each of which calls `receiveData` once.
const dataByUrl = new Map();

function receiveData(data) {
  document.currentScript.data = data;
}

// Returns a promise of the data at `url`. A failed request is repeated by the next call.
function loadData(url) {
  if (!dataByUrl.has(url))
    dataByUrl.set(url, new Promise((resolve, reject) => {
      const script = Object.assign(document.createElement("script"), { src: url });
      script.onload = script.onerror = () => {
        if ("data" in script) return resolve(script.data);
        dataByUrl.delete(url);
        reject(new Error(`Cannot load ${url}. Reload the page, or copy its whole directory.`));
      };
      document.head.append(script);
    }));
  return dataByUrl.get(url);
}
