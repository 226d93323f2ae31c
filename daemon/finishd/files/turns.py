"""A queue in which users take turns, and within a user's turns that user's groups."""

from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Turns(Generic[Item]):
    def __init__(self) -> None:
        self._users: OrderedDict[Hashable, OrderedDict[Hashable, deque[Item]]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._users)

    def add(self, user: Hashable, group: Hashable, item: Item) -> None:
        self._line(user, group).append(item)

    def put_back(self, user: Hashable, group: Hashable, item: Item) -> None:
        """An item that was taken and did not get its turn is the next to be taken."""
        self._line(user, group).appendleft(item)
        self._users.move_to_end(user, last=False)
        self._users[user].move_to_end(group, last=False)

    def take(self, limit: int, may_go: Callable[[Hashable], bool]) -> list[Item]:
        taken: list[Item] = []
        users = deque(filter(may_go, self._users))
        while users and len(taken) < limit:
            user = users.popleft()
            groups = self._users.pop(user)
            group, line = groups.popitem(last=False)
            taken.append(line.popleft())
            if line:
                groups[group] = line
            if groups:
                self._users[user] = groups
                users.append(user)
        return taken

    def take_all_of(self, user: Hashable) -> list[Item]:
        return [item for line in self._users.pop(user, OrderedDict()).values() for item in line]

    def _line(self, user: Hashable, group: Hashable) -> deque[Item]:
        return self._users.setdefault(user, OrderedDict()).setdefault(group, deque())
