from dataclasses import dataclass, field, replace

import pytest

from gpudoctor.model.record import record


def made_with(decorator):
    @decorator
    class Link:
        width: int
        errors: list[int] = field(default_factory=list, repr=False)

    return Link


@pytest.mark.parametrize("decorator", [dataclass, record])
def test_a_record_behaves_as_a_dataclass(decorator):
    link = made_with(decorator)(16)
    assert link == replace(link) and link != replace(link, errors=[1])
    assert link != made_with(decorator)(16)
    assert repr(link) == "made_with.<locals>.Link(width=16)"
    with pytest.raises(TypeError, match="unhashable"):
        hash(link)


@pytest.mark.parametrize("decorator", [dataclass, record])
def test_so_does_the_first_one_of_its_kind(decorator):
    with pytest.raises(TypeError, match=r"Link.__init__\(\) missing .* 'width'"):
        made_with(decorator)()
    kind = made_with(decorator)
    first, second = kind(width=16), kind(8)
    assert (type(first), first.errors) == (kind, []) and first.errors is not second.errors
