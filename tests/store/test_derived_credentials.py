"""A credential goes in a history only as the variables that it is made from."""

import base64

import pytest

from takeback.contract.errors import TakebackError
from takeback.store.secrets.derived_credentials import derivation_of, derive

HERE = {"API_KEY": "first/s3cret", "DATABASE_URL": "postgresql+psycopg://app:first%2Fpw@db/shop", "USER": "app"}
THERE = {name: value.replace("first", "other") for name, value in HERE.items()}


def basic(pair):
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


@pytest.mark.parametrize(
    "spell",
    [
        lambda word: f"Token token={word}/s3cret",
        lambda word: f"session={word}%2Fs3cret",
        lambda word: basic(f"{word}/s3cret:"),
        lambda word: basic(f"{word}/s3cret:X"),
        lambda word: basic(f"ann:{word}/s3cret"),
        lambda word: f"postgresql://app:{word}%2Fpw@db:5432/shop",
        lambda word: f"host=db dbname=shop password={word}/pw",
        lambda word: f"password='{word}/s3cret' dbname=shop",
        lambda word: "host=/run/postgresql dbname=shop",
        lambda word: "postgresql://app@db/shop",
        lambda word: f"http://app:{word}%2Fpw@proxy.test:8080",
    ],
)
def test_another_worker_makes_it_from_its_own_variables(spell):
    derivation = derivation_of(spell("first"), HERE)
    assert "first" not in str(derivation)
    assert (derive(derivation, HERE), derive(derivation, THERE)) == (spell("first"), spell("other"))


@pytest.mark.parametrize(
    "credential",
    [
        "Bearer in-the-code",
        "Bearer first/s3cret-and-more",
        "a=first/s3cret; b=in-the-code",
        basic("first/s3cret:in-the-code"),
        basic("in-the-code:"),
        "postgresql://app:app@db/shop",
        "host=db password=first/pw sslpassword=in-the-code",
        "https://hooks.test/in-the-code",
        "http://in-the-code@proxy.test:8080",
        "http://in-the-code:@proxy.test",
        "session=in-the-code; host=shop",
        "host=db oauth_client_secret=in-the-code",
        basic("first/s3cret:12345"),
    ],
)
def test_one_with_a_secret_that_is_in_no_variable_has_no_derivation(credential):
    assert derivation_of(credential, HERE) is None


def test_a_worker_that_lacks_the_variable_names_it():
    with pytest.raises(TakebackError, match="the variable API_KEY"):
        derive(derivation_of(basic("first/s3cret:"), HERE), {})
