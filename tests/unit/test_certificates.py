import datetime

from lambdag.operator.admission.certificates import LIFETIME, Pair, make, will_do

NOW = datetime.datetime(2027, 1, 1, tzinfo=datetime.UTC)
HOSTS = ["lambda-g.scheduling.svc"]


def test_a_certificate_does_for_two_thirds_of_its_life_and_only_for_its_hosts():
    pair = make(HOSTS, NOW)
    assert will_do(pair, HOSTS, NOW + 0.66 * LIFETIME)
    assert not will_do(pair, HOSTS, NOW + 0.67 * LIFETIME)
    assert not will_do(pair, ["lambda-g.elsewhere.svc"], NOW)


def test_a_damaged_pair_is_replaced():
    pair, other = make(HOSTS, NOW), make(HOSTS, NOW)
    for damaged in (Pair(b"", b""), pair._replace(key=other.key), pair._replace(key=pair.key[:80])):
        assert not will_do(damaged, HOSTS, NOW)
