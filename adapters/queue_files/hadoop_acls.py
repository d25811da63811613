"""Reads queue ACLs, whose syntax and inheritance are the same in both of Hadoop's schedulers."""

from clew.adapters.queue_files.xml_settings import XmlSettings
from clew.core.access.acl import EVERYONE, Acl
from clew.core.queues.config import ROOT
from clew.core.queues.validation import quoted


def read_acl(settings: XmlSettings, *names: str) -> Acl | None:
    element = settings.find(*names)
    if element is None:
        return None
    acl = Acl.parse(element.text)
    # Indenting the value, or a space after a comma, turns users into groups.
    users = element.text.partition(" ")[0]
    if acl.groups and (users.endswith((",", "\n")) or any(" " in group for group in acl.groups)):
        settings.note(
            f"As on Hadoop, all that follows the first space is groups: {', '.join(map(quoted, acl.groups[:5]))}. "
            "Write `user1,user2 group1,group2` on one line, with no other space.",
            *names,
        )
    return acl


class QueueAclReader:
    """Reads each queue's ACLs, and notes those that have no effect. Call it for parents before their children."""

    def __init__(self) -> None:
        self._opened_by: dict[str, str] = {}
        """For each queue to which everyone may submit, the highest queue on its path whose ACL allows that."""

    def read(
        self, path: str, settings: XmlSettings, submit_names: list[str], administer_names: list[str]
    ) -> tuple[Acl | None, Acl | None]:
        submit, administer = read_acl(settings, *submit_names), read_acl(settings, *administer_names)
        if path == ROOT and submit is None:
            submit = EVERYONE
        elif path == ROOT and submit != EVERYONE and administer is None:
            settings.note(
                "On Hadoop this restricts nothing, since root's administer ACL is unset and so lets everyone in. "
                "Clew leaves that ACL closed, so this one binds.",
                *submit_names,
            )

        if opener := self._opened_by.get(path.rpartition(".")[0]):
            self._opened_by[path] = opener
            if submit not in (None, EVERYONE):
                settings.note(
                    f"This keeps nobody out of {path}, as on Hadoop, because {opener} lets everyone submit. "
                    f"Set the submit ACL of {opener} to one space.",
                    *submit_names,
                )
        elif submit == EVERYONE:
            self._opened_by[path] = path
        return submit, administer
