import pytest

from clew.core.access.acl import Acl
from clew.core.errors import AccessDeniedError, ConflictError, InvalidRequestError, QueueNotFoundError
from clew.core.queues.config import IfMissing, SharingConfig
from clew.core.queues.config import PlacementRule as Rule
from clew.core.queues.placement import place, resolve
from clew.core.queues.validation import MAX_QUEUES

CREATE = IfMissing.CREATE
DEFAULT_RULES = SharingConfig().placement
QUEUES = {
    "root": True,
    "root.default": False,
    "root.prod": False,
    "root.lab": True,
    "root.lab.vision": False,
    "root.lab.etl": False,
    "root.sales": True,
    "root.sales.etl": False,
}


def placed(requested=None, rules=DEFAULT_RULES, user="ann", groups=(), queues=QUEUES):
    return place(rules, requested, user, groups, queues)


@pytest.mark.parametrize("name", ["root.lab.vision", "lab.vision", "vision", " vision "])
def test_a_queue_goes_by_its_path_or_its_unique_short_name(name):
    assert placed(name) == resolve(name, QUEUES) == "root.lab.vision"


@pytest.mark.parametrize("name", [None, "", "default", "root.default"])
def test_the_default_queue_is_made_on_demand(name):
    assert placed(name, queues={"root": True}) == "root.default"


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("prd", QueueNotFoundError, 'Queue "prd" does not exist. Did you mean "root.prod"?'),
        ("PROD", QueueNotFoundError, 'Did you mean "root.prod"?'),
        ("vison", QueueNotFoundError, 'Did you mean "root.lab.vision"?'),
        ("root.zzz", QueueNotFoundError, "`clew queue list` shows"),
        ("etl", QueueNotFoundError, '"etl" could be "root.lab.etl" or "root.sales.etl". Give the full path.'),
        ("sales", InvalidRequestError, 'is a parent, and applications run in leaves. Choose "root.sales.etl".'),
        ("prod.", InvalidRequestError, "stray dot"),
        ("{user}", InvalidRequestError, "may not hold braces"),
        ("a\nb", InvalidRequestError, '"a\\nb" cannot name a queue'),
    ],
)
def test_a_queue_that_cannot_be_used_is_explained(name, error, message):
    with pytest.raises(error) as raised:
        placed(name)
    assert message in str(raised.value)


def test_resolve_finds_parents_and_suggests():
    assert (resolve("lab", QUEUES), resolve("root", QUEUES)) == ("root.lab", "root")
    with pytest.raises(QueueNotFoundError, match=r"root.prod"):
        resolve("prd", QUEUES)


def test_asking_for_default_is_not_asking():
    rules = [Rule("{requested}"), Rule("{user}", CREATE)]

    assert placed("default", rules, user="ann.lee") == "root.ann_dot_lee"
    assert placed("root.default", rules) == "root.default"
    assert placed("default", rules, user="root") == "root.root"


def test_default_is_taken_at_its_word_when_the_alternative_is_a_refusal():
    rules = [Rule(None, applies_to=Acl(users=("bob",))), Rule("{requested}"), Rule(None)]

    assert placed("default", rules) == "root.default"
    with pytest.raises(AccessDeniedError, match=r"rule 3 refuses.*--queue"):
        placed(None, rules)
    with pytest.raises(AccessDeniedError, match=r'rule 3 refuses.*Did you mean "root.prod"'):
        placed("prd", rules)
    with pytest.raises(AccessDeniedError, match='rule 1 refuses this submission from "bob"'):
        placed("default", rules, user="bob")


def test_group_rules_pass_on_until_one_has_a_queue():
    rules = [Rule("{primary_group}.{user}", CREATE), Rule("root.{secondary_group}"), Rule("default")]

    assert placed(None, rules, groups=["lab"]) == "root.lab.ann"
    assert placed(None, rules, groups=["staff", "sales", "nothing", "prod"]) == "root.prod"
    assert placed(None, rules, groups=["prod"]) == "root.default"
    assert placed(None, rules) == "root.default"


def test_a_queue_is_created_only_under_an_existing_parent():
    rules = [Rule("{requested}", CREATE), Rule("default")]

    assert placed("lab.new", rules) == "root.lab.new"
    for name in ("prod.new", "nowhere.new"):
        with pytest.raises(QueueNotFoundError, match=name):
            placed(name, rules)


def test_a_user_whose_name_cannot_be_a_queue_is_passed_on():
    with pytest.raises(QueueNotFoundError, match="No placement rule"):
        placed(None, [Rule("{user}", CREATE)], user="a/b")


def test_no_queue_is_created_past_the_limit():
    full = {"root": True} | {f"root.q{n}": False for n in range(MAX_QUEUES - 1)}
    with pytest.raises(ConflictError, match="5,000"):
        placed(queues=full)


def test_the_usual_submissions_never_walk_the_queues():
    class Unwalkable(dict):
        items = __iter__ = None

    queues = Unwalkable(QUEUES)
    assert placed("prod", queues=queues) == "root.prod"
    assert placed(None, queues=queues) == "root.default"
    assert placed(None, [Rule("root.{user}", CREATE)], queues=queues) == "root.ann"
