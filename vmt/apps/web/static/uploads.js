// Dropped photos stay in the browser's own storage, so that a search by one outlasts a reload.

const KEPT = 20;
const inMemory = new Map();

function inStore(use) {
  return new Promise((resolve) => {
    const opening = indexedDB.open("vmt");
    opening.onupgradeneeded = () => opening.result.createObjectStore("uploads");
    opening.onerror = () => resolve();
    opening.onsuccess = () => {
      const transaction = opening.result.transaction("uploads", "readwrite"), request = use(transaction.objectStore("uploads"));
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => resolve();
      opening.result.close();
    };
  });
}

/** Gives the key under which `recall` finds the file. */
export async function keep(file) {
  const key = Date.now().toString(36);
  inMemory.set(key, file);
  await inStore((store) => {
    store.getAllKeys().onsuccess = ({ target }) => target.result.slice(0, -KEPT).forEach((old) => store.delete(old));
    return store.put(file, key);
  });
  return key;
}

export async function recall(key) {
  const file = inMemory.get(key) ?? (await inStore((store) => store.get(key)));
  if (!file) throw new Error("This browser does not have the photo that was uploaded here. Choose it again.");
  return file;
}
