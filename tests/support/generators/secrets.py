"""Secrets in their ordinary spellings, to plant in a run and to look for afterwards."""

import re

SPELLINGS = [
    "password={}",
    "password: {}",
    "DB_PASS={}",
    "SECRET_KEY={}",
    'API_KEY = "{}"',
    "export STRIPE_KEY='{}'",
    '{{"client_secret": "{}"}}',
    "aws_secret_access_key = {}",
    "accessToken: '{}'",
    "mysql -u root -p{}",
    "deploy --token {}",
    "deploy --db-password={}",
    "curl -u ada:{} localhost",
    "postgres://ada:{}@db/shop",
    "https://localhost/?token={}",
    "Authorization: Bearer {}",
    "X-Api-Key: {}",
    "ghp_{0}{0}",
    "sk-ant-{0}{0}",
    "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----",
]


def secret(place):
    """One that no pattern would find by itself, and that says where it was planted."""
    return f"Zq9{place}7x"


def spelled(place):
    return [spelling.format(secret(f"{place}{number}")) for number, spelling in enumerate(SPELLINGS)]


def leaked(text):
    """The planted secrets in a text, even if only the start of one is there."""
    return sorted(set(re.findall(r"Zq9\w*", text)))
