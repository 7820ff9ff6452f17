"""Reading misses nothing that a person sees, and stars only what a person can use."""
# ruff: noqa: F401, F811 (fixtures are imported)

import json
import re

import pytest
from browsing import host, shared_host, show, site

CODE = "def f(x):\n    if x:\n\n\treturn  x[0]"
GO = "<button onclick=log(1)>Go</button>"
BACKDROP = "<div style=position:fixed;inset:0></div>"


@pytest.mark.parametrize("mode", ["dom", "markdown"])
def test_a_block_of_code_is_exact(show, mode):
    highlighted = CODE.replace("if", "<b>if</b>")
    tab = show(f"<main><form><pre><code>{highlighted}</code></pre></form></main>")
    assert f"\n{CODE}\n" in tab.read(mode=mode) + "\n"


@pytest.mark.parametrize(
    "html",
    ["<textarea id=x>{}</textarea>", "<div id=x contenteditable style=white-space:pre>{}</div>"],
)
def test_a_fields_code_can_be_read_edited_and_written_back(show, html):
    code = CODE + " + [1]"
    tab = show(html.format(code))
    assert f"```\n{CODE}" in tab.read(mode="markdown")
    shown = re.search(r'value=(".*")', tab.read())[1]
    edited = json.loads(shown.replace("\\]", "\\\\]")).replace("def f", "def g")
    tab.call("form_input", ref=tab.ref("#x"), value=edited)
    held = tab.js("x.value ?? [...x.childNodes].map(line => line.textContent).join('\\n')")
    assert held == code.replace("def f", "def g")


def test_a_long_value_is_said_to_be_cut_and_can_be_read_whole(show):
    tab = show(f"<textarea id=x>{'a' * 3000}</textarea>")
    assert "(cut: ref_id gives all)" in tab.read()
    assert f'value="{"a" * 3000}"' in tab.read(ref_id=tab.ref("#x"))


def test_attributes_that_say_nothing_are_left_out(show):
    tab = show("""<button id=:r1: type=button role=button title=Go>Go</button>
        <input id=id-ddf80a2e aria-label=City placeholder=City><input id=line2 title=Street>""")
    assert tab.read().splitlines() == [
        "[1]<button/>Go ★",
        '[2]<input label="City"/> ★',
        '[3]<input id="line2" title="Street"/> ★',
    ]


def test_an_aria_grid_is_a_table_in_the_order_shown(show):
    def row(index, *cells):
        inner = "".join(f"<span role=gridcell aria-colindex={n}>{text}</span>" for n, text in cells)
        return f"<div role=row aria-rowindex={index}><div>{inner}</div></div>"

    pinned = row(2, (1, "Bo")) + row(1, (1, "Ada"))
    rest = row(1, (3, "UK"), (2, "36")) + row(2, (2, "7"), (3, "SE"))
    tab = show(f"<div role=grid><div>{pinned}</div><div>{rest}</div></div>")
    assert tab.read().splitlines()[1:] == ["Ada | 36 | UK", "Bo | 7 | SE"]
    assert tab.read(mode="markdown") == "| Ada | 36 | UK |\n| --- | --- | --- |\n| Bo | 7 | SE |"


def test_the_table_that_stands_for_a_canvas_is_read(show):
    tab = show("<canvas><table role=grid><tr><td>a<td>b<tr><td>1<td>2</table></canvas>")
    assert [line.strip() for line in tab.read().splitlines()[-2:]] == ["a | b", "1 | 2"]


@pytest.mark.parametrize(
    "html",
    [
        f"<main tabindex=0><h1>Needle</h1>{GO}</main>",
        f"<table><tr style=cursor:pointer><td>Needle<td>{GO}</table>",
        "<div><span style=display:contents>Needle</span></div>",
        "<div onclick=0><p><template shadowrootmode=open><a href=/x>Needle</a></template></div>",
        "<object data={} type=text/html></object>",
        "<embed src={} type=text/html>",
    ],
)
def test_text_is_read_and_found(show, site, html):
    tab = show(html.format(site.page("<p>Needle</p>")))
    assert "Needle" in tab.read()
    assert '"Needle"' in tab.click("Needle")


@pytest.mark.parametrize(
    "html",
    [
        f"<div style=position:fixed;right:-320px;width:300px>{GO}</div>",
        f"<div style=height:0;overflow:hidden>{GO}</div>",
        f"<div style=position:absolute;left:-999px>{GO}</div>",
        "<input aria-hidden=true tabindex=-1 style=opacity:0>",
        f"<div inert>{GO}</div>",
        f"<div style=pointer-events:none>{GO}</div>",
        f"<fieldset disabled>{GO}</fieldset>",
        f"{GO}<dialog id=box>Wait</dialog><script>box.showModal()</script>",
        f"{GO}<p style=height:2000px></p>{GO}{BACKDROP}",
    ],
)
def test_a_control_that_cannot_be_used_has_no_star(show, html):
    assert "★" not in show(html).read()


@pytest.mark.parametrize(
    "html",
    [
        f"{BACKDROP}<div style=position:fixed;height:99px;overflow:auto>"
        f"<p style=height:2000px></p>{GO}</div>",
        f"<div style=position:fixed;inset:0;overflow:auto><p style=height:2000px></p>{GO}</div>",
        f"<div style=position:fixed;inset:0;z-index:-1></div><p style=height:2000px></p>{GO}",
        "<div style=position:fixed;inset:0></div>"
        f"<div style=position:relative><p style=height:2000px></p>{GO}</div>",
        f"<div style=height:0;overflow:hidden><p style=position:fixed>{GO}</div>",
        f"<div style=cursor:pointer>{GO}</div>",
        f"<div tabindex=0 aria-label=Go><template shadowrootmode=open>{GO}</template></div>",
        "<label><input type=checkbox style=pointer-events:none onclick=log(1)>Go</label>",
        "<p id=x>Go</p><script>x.addEventListener('click', () => log(1))</script>",
        f"<div id=x></div>{GO}<script>x.addEventListener('mousedown', () => 0)</script>",
    ],
    ids=["over a backdrop", "in a fixed shell", "over a wallpaper", "raised over a wallpaper",
         "out of a collapsed panel", "in a wrapper", "in a component", "behind its label",
         "with a listener", "beside an empty listener"],
)  # fmt: skip
def test_the_one_starred_control_can_be_used(show, site, html):
    tab = show(html)
    [ref] = re.findall(r"\[(\d+)\].*★", tab.read(filter="interactive"))
    tab.call("interact", ref=ref)
    assert site.heard() == 1


def test_reading_listeners_leaves_a_frame_of_the_same_origin_usable(show, site):
    tab = show(f"<iframe src={site.page(GO)}></iframe>")
    assert "<button/>Go ★" in tab.read()
    tab.click("Go")
    assert site.heard() == 1


@pytest.mark.parametrize(
    "box, inner, is_starred",
    [
        ("overflow:clip", "margin-top:99px", False),
        ("overflow-x:clip", "margin-left:300px", False),
        ("overflow:clip; position:relative", "position:absolute; top:99px", False),
        ("overflow:clip", "margin-top:20px", True),
        ("overflow:hidden", "margin-top:99px", True),
        ("overflow-x:clip", "margin-top:99px", True),
        ("overflow:clip", "position:absolute; top:99px", True),
        ("overflow:clip; overflow-clip-margin:200px", "margin-top:99px", True),
    ],
)
def test_a_control_that_is_clipped_away_has_no_star(show, box, inner, is_starred):
    tab = show(f'<div style="width:99px; height:30px; {box}"><button style="{inner}">Go</button>')
    assert ("★" in tab.read()) == is_starred
    if is_starred:
        tab.click("Go")


def test_a_control_that_scrolls_into_a_clipping_element_has_a_star(show):
    tab = show("""<div style=overflow:clip><div style="height:30px; overflow:auto">
        <button style=margin-top:99px>Go</button>""")
    assert "Go ★" in tab.read()


@pytest.mark.parametrize("attribute", ["", "tabindex=0"])
def test_the_clickable_parts_of_a_listening_container_have_refs(show, site, attribute):
    tab = show(f"""<style>span {{ cursor: pointer }}</style>
        <div id=days {attribute}><span>1</span> <span>2</span></div>
        <script>days.addEventListener("click", ({{target}}) => log(target.innerText))</script>""")
    assert "<span/>2 ★" in tab.read()
    tab.click("2")
    assert site.heard() == "2"


def test_a_field_set_that_only_draws_a_border_is_left_out(show):
    tab = show("<input aria-label=Name><fieldset aria-hidden=true><legend>Name</legend></fieldset>")
    assert tab.read().count("Name") == 1


def test_a_tick_in_a_grid_is_read(show):
    tab = show("""<div role=grid><div role=row><div role=gridcell>Ann</div>
        <div role=gridcell aria-checked=true><svg></svg></div>""")
    assert "Ann | (checked)" in tab.read()
