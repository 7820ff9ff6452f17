"""The toolset that drives Chrome. Each layer uses only the layers below it.

tools/       The tools, by family, each beside its arguments
operations   navigation, reading, scripts, screenshots, printing, input, locating, fields,
             dragging, uploading, effects, waiting
ownership    workspaces (whose tabs), pool (whose Chrome), targets (a Chrome's tabs)
one tab      tab, page_state, console_log, network_log, logins, emulation, frames, snapshots;
             js/ runs in its pages
one Chrome   chrome, process, attach, proxy, transfers, cdp
files        files (a tenant's output folder), roots (where a caller may name files)
no I/O       keyboard, network_policy, page_text, recording, redaction, urls
"""
