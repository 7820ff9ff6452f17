"""`form_input` on the fields that a page builds itself."""
# ruff: noqa: F401, F811 (fixtures are imported)

import pytest
from browsing import host, shared_host, show, site

# `pick` runs when an option is clicked. The list is drawn when `x` is clicked or typed into.
LIST = """<ul id=list role=listbox></ul><script>
    x.onclick = x.oninput = () => setTimeout(() => {
      const names = ["Java", "JavaScript", "Rust"].filter(name => name.includes(x.value ?? ""));
      list.innerHTML = names.map(name => `<li role=option>${name}`).join("");
    }, 20);
    list.onclick = ({target}) => { list.innerHTML = ""; pick(target.textContent) };
    function pick(name) { x[x.localName == "input" ? "value" : "textContent"] = name; log(name) }
    </script>"""
TYPING_BOX = f"<input id=x role=combobox aria-controls=list>{LIST}"
CLOSED_BOX = f"<div id=x role=combobox tabindex=0>None</div>{LIST}"
SLIDER = """<div id=x role=slider tabindex=0 aria-valuemin=0 aria-valuemax=900 aria-valuenow=10
    aria-valuetext='level 10' style=height:9px></div><script>x.onkeydown = ({key}) => {
      const by = {ArrowUp: 2, ArrowDown: -2, PageUp: 50, PageDown: -50, Home: -900}[key];
      x.ariaValueNow = Math.min(Math.max(+x.ariaValueNow + by, 0), 900);
      x.ariaValueText = `level ${x.ariaValueNow}`;
    }</script>"""


def fill(tab, value):
    return tab.call("form_input", ref=tab.ref("#x"), value=value).partition("\n")[0]


def refusal(tab, value):
    return tab.error("form_input", ref=tab.ref("#x"), value=value)


@pytest.mark.parametrize("html", [TYPING_BOX, CLOSED_BOX], ids=["with an input", "without"])
def test_a_combobox_gets_its_option_clicked(show, site, html):
    tab = show(html)
    for given, chosen in ((" Java\r\n", "Java"), ("Rust", "Rust")):
        assert fill(tab, given) == f'Selected "{chosen}"'
        assert site.heard() == chosen


def test_a_label_leads_to_the_combobox_that_refers_to_it(show, site):
    box = CLOSED_BOX.replace("id=x", "id=x aria-labelledby=name")
    tab = show(f"<label id=name style=cursor:pointer>Language</label>{box}")
    assert tab.read().count("★") == 1
    for query, option in (("Language", "Rust"), ("#name", "Java")):
        tab.call("form_input", ref=tab.ref(query), value=option)
        assert site.heard() == option


def test_a_password_field_with_suggestions_keeps_its_secret(show):
    tab = show("<input id=x type=password aria-autocomplete=list maxlength=6>")
    assert "secret" not in refusal(tab, "secret!") + fill(tab, "secret")


def test_text_that_fits_no_option_is_not_called_a_choice(show, site):
    assert fill(show(TYPING_BOX), "Jav").startswith('Typed "Jav", but chose nothing')
    assert 'It offers "Java | JavaScript | Rust"' in refusal(show(CLOSED_BOX), "Jav")
    assert site.records.empty()


def test_an_option_that_the_page_ignores_is_an_error(show):
    tab = show(f"{CLOSED_BOX}<script>pick = () => {{}}</script>")
    assert 'still shows "None"' in refusal(tab, "Rust")


def test_an_option_of_a_select_points_to_form_input(show):
    tab = show("<select><option>Small<option>Large</select>")
    assert "Choose it with form_input" in tab.error("interact", query="Large")


@pytest.mark.parametrize("value, now", [("4", "4"), (" 808 ", "808"), ("Level 6", "6")])
def test_an_aria_slider(show, value, now):
    tab = show(SLIDER)
    assert fill(tab, value).startswith("Set value")
    assert f'value="{now}" shows "level {now}"' in tab.read()


@pytest.mark.parametrize(
    "html, value, error",
    [
        (SLIDER, "901", "outside the range from 0 to 900"),
        (SLIDER, "13", "did not lead to 13"),
        (SLIDER, "loud", 'no position "loud"'),
        ("<input id=x type=range>", "loud", "takes a number"),
        ("<input id=x type=range step=10>", "42", "The nearest is 40"),
    ],
    ids=["range", "step", "label", "text", "native step"],
)
def test_a_value_that_a_slider_lacks_is_an_error(show, html, value, error):
    assert error in refusal(show(html), value)


@pytest.mark.parametrize("attributes", ["", "step=0.5 dir=rtl", "style=width:1px;height:1px"])
def test_a_range_ends_with_a_real_change(show, site, attributes):
    tab = show(f"<p><input id=x type=range {attributes} onchange=log([value,event.isTrusted])>Loud")
    for value in ("100", "0", "1"):
        fill(tab, value)
        assert site.heard() == [value, True]


@pytest.mark.parametrize(
    "code, shown", [("value.padStart(2, 0)", "05"), ("`$${(+value).toFixed(2)}`", "$5.00")]
)
def test_a_number_that_the_page_writes_in_its_own_way_is_a_success(show, code, shown):
    tab = show(f'<input id=x onchange="value = {code}">')
    assert fill(tab, "5") == f'Set value to "5", which the page shows as "{shown}"'
