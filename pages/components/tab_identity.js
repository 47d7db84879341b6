// Tells the server which tab this is. sessionStorage belongs to one tab and survives a reload.
export default function ({ data, setStateValue }) {
  if (data.isKnown) {
    sessionStorage.setItem("msvi-had-work", data.hasWork ? "1" : "");
    return;
  }
  if (!sessionStorage.getItem("msvi-tab")) {
    sessionStorage.setItem("msvi-tab", crypto.getRandomValues(new Uint32Array(4)).join("-"));
  }
  setStateValue("tab", {
    id: sessionStorage.getItem("msvi-tab"),
    hadWork: Boolean(sessionStorage.getItem("msvi-had-work")),
  });
}
