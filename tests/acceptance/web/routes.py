"""Every route of a server, filled in with what its store holds."""

import re
from urllib.parse import quote

from finishd.web.screens import API, SCREENS


def addresses(names, queries=("",)):
    """Each screen and each path of the API. `names` has the values of each part of a path."""
    for screen in SCREENS:
        for path in (screen.page, API + screen.api):
            if part := re.search(r"\{(\w+):path\}", path):
                yield from (path.replace(part[0], quote(it, safe="")) for it in names[part[1]])
            else:
                known = screen.params.__struct_fields__
                fitting = (it for it in queries if not it or it.partition("=")[0] in known)
                yield from (f"{path}?{query}".rstrip("?") for query in fitting)
