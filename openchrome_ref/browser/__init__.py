"""The toolset that drives Chrome. Each layer uses only the layers below it.

tools/       The tools, by family, each beside its arguments
operations   navigation, reading, scripts, screenshots, input, fields, effects, waiting
ownership    workspaces (whose tabs), pool (whose Chrome), targets (a Chrome's tabs)
one tab      tab, page_state, console_log, network_log, frames, snapshots; js/ runs in its pages
one Chrome   chrome, process, attach, proxy, cdp
no I/O       keyboard, network_policy, page_text, urls
"""
