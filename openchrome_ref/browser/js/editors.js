// The exact text of editors. A code editor keeps its text in a model, draws only the lines in
// view, and takes keys through an element that may hold no text at all.

const CODE_EDITORS = [
  { input: ".native-edit-context, textarea.inputarea", root: ".monaco-editor", line: ".view-line" },
  { input: ".cm-content", root: ".cm-editor", line: ".cm-line" },
  { input: ".CodeMirror > div > textarea", root: ".CodeMirror", line: ".CodeMirror-code pre" },
  { input: ".ace_text-input", root: ".ace_editor", line: ".ace_line" },
];
const EDITOR_INPUTS = CODE_EDITORS.map(({ input }) => input).join();
const EDITOR_ROOTS = CODE_EDITORS.map(({ root }) => root).join();
// These show the text that the editor's input already has as its value, or line numbers.
const EDITOR_DRAWING = [
  ".monaco-editor :is(.editor-scrollable, .margin, .minimap, .ime-text-area)",
  ".ace_gutter, .ace_scroller",
  ".cm-gutters",
  ".CodeMirror-code",
].join();
// These stand for text that is folded or left out.
const OMISSIONS = ".cm-gap, .cm-foldPlaceholder, .CodeMirror-foldmarker, .inline-folded, .ace_fold";
const isEditorDrawing = (el) => attr(el, "class") !== null && is(el, EDITOR_DRAWING);

/** The code editor whose input is `el`, if any. */
function editorOf(el) {
  if (!is(el, EDITOR_INPUTS)) return null;
  const kind = CODE_EDITORS.find(({ input }) => is(el, input));
  const root = closest(el, kind.root);
  return root && { root, line: kind.line };
}

/** An element's text with its line breaks and indentation. */
function linesText(top) {
  let text = "";
  const atLineStart = () => !text || text.endsWith("\n");

  function addText(data, style) {
    if (keepsSpaces(style)) text += data;
    else text += data.replace(/[ \t\r\n]+/g, " ").replace(atLineStart() ? /^ / : /^$/, "");
  }

  function visit(el) {
    const style = getComputedStyle(el);
    const isDecoration = el !== top && attr(el, "aria-hidden") === "true";
    if (style.display === "none" || UNSEEN.has(tag(el)) || isDecoration) return;
    const standsFor = tag(el) === "br" ? "\n" : attr(el, "cm-text"); // CodeMirror 5 draws tabs.
    if (standsFor !== null) {
      text += standsFor;
      return;
    }
    const isBlock = !/^(inline|contents)/.test(style.display);
    if (isBlock && !atLineStart()) text += "\n";
    for (const node of children(el)) {
      if (node instanceof Element) visit(node);
      else if (node instanceof Text) addText(node.data, style);
    }
    if (isBlock && !atLineStart()) text += "\n";
  }

  visit(top);
  return text.replace(/\n$/, "").replaceAll("\xa0", " ");
}

/** The lines that a code editor has drawn. Monaco does not keep them in order. */
function drawnLines({ root, line }) {
  const top = (el) => el.getBoundingClientRect().top;
  return [...root.querySelectorAll(line)].sort((a, b) => top(a) - top(b));
}

function editorText(el) {
  const editor = editorOf(el);
  return editor ? drawnLines(editor).map(linesText).join("\n") : linesText(el);
}

/** Whether an editor may hold other lines than those that it has drawn. */
function isPartlyDrawn(el) {
  const editor = editorOf(el);
  if (editor?.root.querySelector(OMISSIONS)) return true;
  if (el.isContentEditable || is(el, ".cm-content")) {
    const isSpacer = (child) =>
      !child.isContentEditable && !child.hasChildNodes() && tag(child) === "div";
    return [...el.children].some(isSpacer);
  }
  const lines = editor ? drawnLines(editor).map((line) => line.getBoundingClientRect()) : [];
  if (!lines.length) return false;
  const numbers = editor.root.querySelectorAll(".margin .line-numbers").length;
  if (numbers && numbers < lines.length) return true; // Monaco has drawn a long line as several.
  const { top, bottom } = editor.root.getBoundingClientRect();
  const startsAbove = lines[0].top < top || editor.root.querySelector(".scroll-decoration");
  return !!startsAbove || lines.at(-1).bottom >= bottom;
}

/** Send an editor a clipboard event with a clipboard of its own, and return that one's text. */
function sendClipboardEvent(el, type, text) {
  const clipboardData = new DataTransfer();
  if (text) clipboardData.setData("text/plain", text);
  const init = { clipboardData, bubbles: true, cancelable: true, composed: true };
  el.dispatchEvent(new ClipboardEvent(type, init));
  return clipboardData.getData("text/plain");
}

/** The text that is selected in a field or in the document. */
const selectedText = (el) =>
  is(el, "input, textarea") && el.selectionStart !== null
    ? el.value.slice(el.selectionStart, el.selectionEnd)
    : getSelection().toString();

Object.assign(api, {
  /** An editor indents typed text and closes its brackets, but takes pasted text as it is. */
  async paste(n, text) {
    await pageReacted;
    sendClipboardEvent(element(n), "paste", text);
    await nextFrame();
    await nextTask();
  },
  async copy(n) {
    await pageReacted;
    const el = element(n);
    return sendClipboardEvent(el, "copy") || selectedText(el);
  },
});
