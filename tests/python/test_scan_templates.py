"""`scan` finds the chat templates that reach for Python's internals, as Jinja itself runs them."""

import random

import jinja2
import pytest

import tensorkeep

MESSAGES = [{"role": "user", "content": "Hello", "tool_calls": [{"arguments": {"a": 1}}]}]


def names_in(template, folder):
    (folder / "chat_template.jinja").write_bytes(template.encode())
    [report] = tensorkeep.scan(folder / "chat_template.jinja")
    assert report.error is None, template
    return {each.name.removeprefix("jinja.") for each in report.findings}


def render(template):
    return jinja2.Template(template).render(messages=MESSAGES, eos_token="__class__")


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages.__class__ }}",
        "{{ messages\u00a0.\n__class__ }}",
        "{{ messages['__cl' 'ass__'] }}",
        r"{{ messages['\137\x5fclass\u005f\U0000005f'] }}",
        r"{{ messages['\N{LOW LINE}\N{LOW LINE}class\N{LOW LINE}\N{LOW LINE}'] }}",
        "{{ messages['_' * 2 + 'class' + '_' * 2] }}",
        "{{ messages['x__class__'[1:]] }}",
        "{{ messages['%c%cclass%c%c' % (95, 95, 95, 95)] }}",
        "{{ messages['xxclassxx' | replace('x', '%c' | format(95))] }}",
        "{{ messages[eos_token] }}",
        "{{ messages[dict(__class__=1) | first] }}",
        "{{ messages | attr('__class__') }}",
        "{{ [messages] | map('attr', '__class__') | list }}",
        "{{ [messages] | map('at' ~ 'tr', '__class__') | list }}",
        "{{ [[messages]] | map(attribute='0.__class__') | list }}",
        "{{ [messages] | map(**{'attribute': '__class__'}) | list }}",
        "{{ [messages] | join('', '__class__') }}",
        "{{ [messages] | groupby('__class__') }}",
        "{{ '{0.__class__}'.format(messages) }}",
        "{{ '{0[}].__class__}'.format({'}': messages}) }}",
        "{% set text = '{0.__class__}' %}{% set show = text.format %}{{ show(messages) }}",
        "{% set name %}__class__{% endset %}{{ messages[name] }}",
        "{% set a, b = 1, '__class__' %}{{ messages[b] }}",
        "{% with name = '__class__' %}{{ messages[name] }}{% endwith %}",
        "{% for name in ['__class__'] %}{{ messages[name] }}{% endfor %}",
        "{% for name in ['__class__', 0] %}{{ messages[loop.previtem] }}{% endfor %}",
        "{% macro get(x, name) %}{{ x[name] }}{% endmacro %}{{ get(messages, '__class__') }}",
        "{% macro get(k) %}{{ messages[k] }}{% endmacro %}{% set f = get %}{{ f('__class__') }}",
        "{% macro m() %}{{ caller('__class__') }}{% endmacro %}"
        "{% call(name) m() %}{{ messages[name] }}{% endcall %}",
        "{% set ns = namespace(a=0) %}{% for i in [1, 2] %}{{ messages[ns.a] }}"
        "{% set ns.a = '__class__' %}{% endfor %}",
        "{% set ns = namespace(a=0) %}{% set other = ns %}{% set other.a = '__class__' %}"
        "{{ messages[ns['a']] }}",
        "{% set a = [] %}{% set b = a %}{{ a.append('__class__') }}{{ messages[b[0]] }}",
        "{{ messages['x' | int('__class__')] }}",
        "{% if false %}{% set messages = 0 %}{% endif %}{% set names = ['__class__'] %}"
        "{{ [][(messages + names) | last] }}",
        "{% raw %}{% endraw %}{# {% raw %} #}{{ {'a': {'b': messages}}.a.b.__class__ }}",
    ],
)
def test_a_template_that_reads_a_class_is_found(template, tmp_path):
    assert "<class 'list'>" in render(template)
    assert names_in(template, tmp_path)


@pytest.mark.parametrize(
    "call",
    [
        "{{ messages[name]('ab') }}",
        "{% set make = messages[name] %}{{ make('ab') }}",
        "{{ messages[name].copy(['a', 'b']) }}",
        "{{ namespace(get=messages[name]).get('ab') }}",
        "{{ {'sp' ~ 'lit': messages[name]}.split('ab') }}",
        "{{ dict([('split', messages[name])]).split('ab') }}",
        "{% macro run(f) %}{{ f('ab') }}{% endmacro %}{{ run(messages[name]) }}",
        "{% macro run() %}{{ varargs[0]('ab') }}{% endmacro %}{{ run(messages[name]) }}",
        "{{ ([messages] | map(attribute=name) | first)('ab') }}",
    ],
)
def test_a_call_of_what_a_built_name_gives_is_found(call, tmp_path):
    # The underscores come from the key "tool_calls", so the template has none.
    template = "{% set u = (messages[0] | list)[2][4] %}{% set name = u + u + 'class' + u + u %}"
    assert render(template + call) == "['a', 'b']"
    [name] = names_in(template + call, tmp_path)
    assert name.startswith("computed_name.")


@pytest.mark.parametrize(
    ("template", "name"),
    [
        ("{{ lipsum }}", "lipsum"),
        ("{{ self }}", "self"),
        ("{{ messages[a][b].getcwd() }}", "getcwd"),
        ("{% macro m() %}{% endmacro %}{{ m._func }}", "_func"),
        ("{{ (messages | select).gi_frame }}", "gi_frame"),
        ("{% include 'other' %}", "include"),
        ("{%- from 'other' import a %}", "from"),
        ("{% filter attr('upper') %}a{% endfilter %}", "attr"),
    ],
)
def test_other_ways_inside_are_named(template, name, tmp_path):
    assert names_in(template, tmp_path) == {name}


@pytest.mark.parametrize(
    "template",
    [
        "Python's a.__class__ is {{ 'written a.__class__' }}{# a.__class__ #}",
        "{% raw %}{{ a.__class__ }}{% endraw %}",
        "{{ {'user-1': 'a'}[(messages[0].role ~ '_1') | replace('_', '-')].strip() }}",
        "{{ [dict(messages[0], _order=1)] | sort(attribute='_order') }}",
        "{% for m in messages %}{{ messages[loop.index0 - 1]['role'] + eos_token }}{% endfor %}",
        "{% for i in range(1) %}{{ messages[i + i].content.split('_')[-1] }}{% endfor %}",
        "{% set ns = namespace(at=0, text='') %}{% set ns.text = ns.text ~ 'a' %}"
        "{% set ns.at = ns.at + 0 %}{{ messages[ns.at] }}",
        "{% set call = messages[0].tool_calls[0] %}"
        "{% for key in call.arguments %}{{ call.arguments[key] }}{% endfor %}",
        "{% set marks = {'user': '<|user|>'} %}{{ marks[messages[0].role] }}",
        "{{ messages | selectattr('role', 'equalto', '_') | map(attribute='role') | join('_') }}.",
        "{{ '<{}>'.format(messages[0].role) }}{{ messages[0].format }}{% set _ = 1 %}",
    ],
)
def test_an_ordinary_template_passes(template, tmp_path):
    assert render(template)
    assert names_in(template, tmp_path) == set()


def test_tags_strings_and_comments_end_where_jinja_ends_them(tmp_path):
    pieces = [
        *["{{ x", "{{- x", "{% set y = x", "{%+ set y = x", " }}", " -}}", " %}", " +%}"],
        *["{#", "#}", "{% raw %}", "{%- raw -%}", "{% endraw %}", "{%+ endraw +%}"],
        *[" ~ '", "'", ' ~ "', '"', "\\", "\n", "{", "}", " ~ {1: x", " ~ 1.5e3", ".0"],
    ]
    generator, environment = random.Random(20), jinja2.Environment()
    compared = with_names = 0
    for _ in range(20_000):
        parts = [
            generator.choice([f"._n{at}", f"{{{{ x._n{at} }}}}", *generator.sample(pieces, 6)])
            for at in range(generator.randrange(2, 9))
        ]
        template = "Text " + "".join(parts)
        try:
            environment.parse(template)
        except jinja2.TemplateSyntaxError:
            continue
        tokens = environment.lex(template)
        expected = {text for _, kind, text in tokens if kind == "name" and text.startswith("_")}
        assert names_in(template, tmp_path) == expected, template
        compared += 1
        with_names += bool(expected)
    assert 1000 < with_names < compared
