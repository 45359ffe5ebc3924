import pytest

from support.generators.secrets import SPELLINGS
from takeback.contract.model.comparable_text import comparable
from takeback.contract.model.payload_redaction import redacted_request
from takeback.contract.model.reports import Checkpointed
from takeback.contract.model.requests import parse
from takeback.contract.secrets.names import secrets_in
from takeback.contract.text import clean, printable, redact, size_text


@pytest.mark.parametrize(
    "text",
    [
        "deploy --token hunter2hunter2",
        "deploy --db-password=hunter2hunter2",
        "API_KEY='hunter2hunter2 x' deploy",
        "psql postgres://ada:hunter2hunter2@db/shop",
        'curl -H "Authorization: Bearer hunter2hunter2" x',
        "curl -H 'X-Api-Key: hunter2hunter2' x",
        "curl -u ada:hunter2hunter2 x",
        'post {"password": "hunter2hunter2"}',
        "echo ghp_hunter2hunter2hunter2",
    ],
)
def test_secrets_are_redacted(text):
    assert "hunter2" not in clean(text)
    assert clean(clean(text)) == clean(text)


MORE_SPELLINGS = [
    *("password={}", "PASSWORD: {}", "api-key: {}", "token: {} is wrong", "secret: {}", "pass={}", "pwd={};uid=sa"),
    *("the password is {}", "Password:  {}", "**Password:** {}", "DB_PASS = {}", "PGPASSWORD={} psql"),
    "TOKEN_GITHUB={}",
    *("apiKey: '{}',", 'password := "{}"', ":password => '{}'", 'password: str = "{}"', 'env["API_KEY"] = "{}"'),
    *('{{\\"password\\": \\"{}\\"}}', "define('DB_PASSWORD', '{}');", "<password>{}</password>", "SECRET_KEY_BASE={}"),
    *("- name: DB_PASSWORD\n  value: {}", "password: |\n  first\n  {}\nnext: 1", "password: two words {}\n"),
    *("deploy -p{}", "sshpass -p {} ssh host", "docker login -u ada -p {}", "redis-cli -a {}", "java -Ddb.password={}"),
    *("echo {} | docker login --password-stdin", "openssl enc -pass pass:{}", "mysql -p'{} x'", "run --db-pass {}"),
    *("CREATE USER a IDENTIFIED BY '{}'", "ALTER ROLE a PASSWORD '{}'", "machine a login b password {}"),
    *("aws configure set aws_secret_access_key {}", "ENV API_KEY {}", "//registry.npmjs.org/:_authToken={}"),
    *("redis://:{}@cache", "root:{}@tcp(db)/shop", "https://x.test/?a=1&api_key={}&b=2", "Cookie: a=1; sid={}"),
    *("Authorization: Basic {}", "https://hooks.slack.com/services/T0/B0/{}", "AccountKey={}==;", "password=a&{}"),
    *("AIza{0}{0}", "hf_{0}{0}", "npm_{0}{0}", "password=it's{}", "password='never closed {}"),
    "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4\n\n{}\n-----END RSA PRIVATE KEY-----",
    "-----BEGIN PRIVATE KEY----- {0}{0}",
    *('os.getenv("STRIPE_SECRET", default="{}")', 'API_KEY = env("API_KEY", default="{}")'),
    'JWT_SECRET = (\n  "{}"\n)',
    *('TOKEN = os.environ.get("T") or "{}"', "secret = process.env.JWT_SECRET || '{}'", 'TOKEN = "a" + "{}"'),
    *("sign(process.env.JWT_SECRET ?? '{}')", 'token: str = os.getenv("T", "{}")', 'password = SecretStr("{}")'),
    *('API_KEYS = ["{0}","{0}"]', '"tokens": ["{}"]', "passwords:\n  - {}", "passwords:\n- a\n- {}", "tokens: [a, {}]"),
    *("api_keys:\n  openai: {}", "password:\n  {}\n", '{{"password":\n"{}"}}', "API_KEYS={0},{0}"),
    *('variable "db_password" {{ default = "{}" }}', 'variable "api_key" {{\n  type = string\n  default = "{}"\n}}'),
    *("kind: Secret\ndata:\n  a: {}\n", "stringData:\n  a: |\n    {}\nkind: Secret"),
    *('{{"kind":"Secret","data":{{"a":"{}"}}}}', "password: [a1]{}"),
    *("api key = {}", "Secret Access Key: {}", "the API key for stripe is {}", 'set_password("{}")'),
    *('smtp.login("me","{}")', '["CMD","redis-cli","-a","{}"]', "['sshpass', '-p', 'a {}', 'ssh']"),
    *('echo "root:{}" | chpasswd', "htpasswd -b f u {}", "htpasswd -nbB u {}", "gh secret set N --body {}"),
    *('name,password,age\n"a, b",{0},1\nc,{0},2', "user\tapi key\na\t{}", "| password | {} |"),
    *("| user | password |\n|---|---|\n| a | {} |", " id | token\n----+------\n  1 | {}"),
    *("INSERT INTO users (name, password) VALUES ('a','{0}'), (f(1, 2), '{0}')", 'auth=("admin", "{}")'),
    *("client_secret: correct horse {}", "spring.mail.password=a with {}", "token: !!str {}", "ADMIN_PASSWORD=a&b={}"),
    *('"credentials": {{"user":"a","pin":"{}"}}', "run 'DB_PASSWORD=Wv51 {}'", "DB_PASSWORD=two {}\n"),
    *("# client_secret: correct horse {}", "2:  client_secret: my horse {}", "app/n.yml:12:password: my horse {}"),
]  # fmt: skip


@pytest.mark.parametrize("spelling", [*SPELLINGS, *MORE_SPELLINGS])
def test_a_secret_is_found_by_how_it_is_written(spelling):
    text = spelling.format("Xq7hunter2Zk")
    hidden = redact(text)
    assert "hunter2" not in hidden
    assert (redact(hidden), hidden.count("\n")) == (hidden, text.count("\n"))


@pytest.mark.parametrize("spelling", ["password={}", "password: {}", "DB_PASS={}", 'API_KEY = "{}"', "mysql -p{}"])
@pytest.mark.parametrize("value", ["x", "swordfish", "1234", "p@$$w0rd!", "pässwörd", "$ecr3t"])
def test_a_secret_need_not_look_like_one(spelling, value):
    assert redact(spelling.format(value)) == spelling.replace('"', "").format("[redacted]")


@pytest.mark.parametrize(
    "text",
    [
        *("mkdir -p x", "mkdir -pv build", "ssh -p22 host", "docker run -p8080:80 -u 1000:1000 app", "cp -pr a b"),
        *("find . -path ./a -prune -o -print0", "gcc -pthread -pedantic a.c", "pytest -pno:cacheprovider"),
        *("mysql -p shop", "psql -p 5432", "git push -u origin a:b", "mkdir -p src/login && mkdir -p src/home"),
        *("token = next(lexer)", "password = os.environ['X']", "self.token = self.peek", "if token == other:"),
        *("def login(password: str, token: str | None = None):", "max_tokens=4096", "token_count = 12", "key=len"),
        *("sort_key = 'name'", "PWD=/home/ada", "--- PASS: TestLogin", "pass=2", "auth: fix the login page"),
        *("Fix the password reset page", "add bearer authentication", "Unexpected token '<'", "grep -r password src"),
        *("TOKEN=$TOKEN make", "password: ${DB_PASSWORD}", "--password-file pw.txt", "api_key: it has been changed"),
        *('["password", "email"]', "pytest tests/test_auth.py::test_token", "npm_config_user_agent_string"),
        *("https://example.com:8080/a@b", "ssh://git@github.com/a/b", "Edit src/token.py", "use_token: true"),
        *("connect(password=password, token=self.token)", "proxy_pass http://app;", "new(token=next(lexer))"),
        *("SESSION_COOKIE_AGE = 1209600", 'CSRF_COOKIE_DOMAIN = ".a.test"', 'PASSWORD_HASHERS = ["a.Argon2"]'),
        *('AUTH_PASSWORD_VALIDATORS = [{"NAME": "a.B"}]', "max_token = 4096", "Invalid token: expired"),
        *("input_tokens: 1200", "tokens = lex(source)", 'token = data.get("token")', 'get_secret("db")'),
        *("if not token:\n    return 1", "auth:\n  image: app", "kind: ConfigMap\ndata:\n  a: b", "keys = ['a']"),
        *("INSERT INTO users (name, password) VALUES ('a', ?)", "def set_password(self, raw):"),
    ],
)  # fmt: skip
def test_ordinary_text_is_not_redacted(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('A_KEY = env("A_KEY", "x1")\nNAME = "shop"', 'A_KEY = env("A_KEY", [redacted])\nNAME = "shop"'),
        ("api_keys:\n  openai: x1\nport: 1", "api_keys:\n  openai: [redacted]\nport: 1"),
        ('{"tokens": ["x1"], "name": "shop"}', '{"tokens": [[redacted]], "name": "shop"}'),
        ("name,password\nada,x1\n\na,b", "name,password\nada,[redacted]\n\na,b"),
        ("DB_PASS=x1 make deploy", "DB_PASS=[redacted] make deploy"),
        ("get /?token=x1&page=2", "get /?token=[redacted]&page=2"),
    ],
)
def test_what_stands_beside_a_secret_stays(text, shown):
    assert redact(text) == shown


@pytest.mark.long
@pytest.mark.parametrize(
    "piece",
    [
        *("a", "key", "key-", "token ", "token='", "key=", 'key="', "token = a(", "password:", "password: |\n"),
        *("://a:", "://", "-u a", " -p", "mysql ", "echo '-stdin", "eyJ", "bearer ", "token\n", "secret-" * 10 + " "),
        *("<token>", "-----BEGIN PRIVATE KEY-----", "machine a ", 'token = """', "a:@tcp("),
        *("token = (", "token(", "key = [", "token:\n ", " token:\n", "a,token\n", "| token "),
        "into a (token) values (",
        *("kind: Secret data: {", "kind: Secret\n data:\n", "'token=a ", '"-a",', "htpasswd -b "),
        *("token = a ", "tokens = 1 ", "login(", "| token | a", "into a (token) values ('\\'", "echo a:chpasswd"),
    ],
)  # fmt: skip
def test_a_long_text_takes_linear_time(piece):
    """In quadratic time, any of these would outlast the limit on a test."""
    assert redact(piece * (300_000 // len(piece)) + " DB_PASS=x\n").endswith("\n")


def test_a_known_secret_is_hidden_where_a_label_was_cut_in_it():
    assert redact("curl correct-hor…", ["correct-horse-battery"]) == "curl [redacted]…"
    assert redact("correct-horn…", ["correct-horse-battery"]) == "correct-horn…"


def test_variables_are_secrets_by_their_names_and_by_the_passwords_in_their_urls():
    secret = {"DB_PASS": "hunter2", "MYSQL_PWD": "s3cr3", "GH_PAT": "abcdefgh", "apiKey": "0123456789"}
    plain = {"PWD": "/home/ada", "SSH_AUTH_SOCK": "/tmp/agent", "MAX_TOKENS": "32000000", "USE_TOKEN": "true"}
    found = secrets_in({**secret, **plain, "DATABASE_URL": "postgres://ada:open-sesame@db/shop"})
    assert set(found) == {*secret.values(), "open-sesame"}


def test_a_request_loses_its_secrets_and_keeps_what_the_run_needs():
    needed = {"result": {"token": "for-the-code"}, "paths": ["token=1"], "force": True}
    typed = {"reason": "opensesame leaked", "label": "DB_PASS=x", "to": "DB_PASS=x"}
    sent = {"reason": "[redacted] leaked", "label": "DB_PASS=[redacted]", "to": "DB_PASS=[redacted]"}
    assert redacted_request(needed | typed, ["opensesame"]) == needed | sent


def test_labels_that_an_old_history_told_apart_stay_apart():
    for label in ("DB_PASS=a", "DB_PASS=b"):
        assert Checkpointed(label=label).label == label
        assert parse("checkpoint", {"label": label}).label == label
        assert parse("rollback", {"to": label}).to == label
    assert comparable("token=a") == comparable("token=b") == "token=[redacted]"


def test_the_values_of_secret_variables_are_redacted_wherever_they_stand():
    secrets = secrets_in({"STRIPE_KEY": "opensesame", "HOME": "/home/ada"})
    assert clean("run opensesame /home/ada", secrets=secrets) == "run [redacted] /home/ada"


def test_ordinary_text_is_left_alone_and_long_text_is_cut():
    assert clean("pytest tests/test_tokens.py -k 日本語") == "pytest tests/test_tokens.py -k 日本語"
    assert clean("secret: it has been changed since") == "secret: it has been changed since"
    assert clean("x" * 10**7, 10) == "x" * 9 + "…"


def test_nothing_that_a_terminal_obeys_gets_through():
    assert printable("a\x1b[2J\n\x9b\u202e\udcff") == "a\\x1b[2J\\n\\x9b\\u202e\\xff"


def test_sizes_are_short():
    assert [size_text(size) for size in (0, 999, 999_999, 1_500_000, 20 * 10**9)] == [
        "0 B",
        "999 B",
        "1 MB",
        "1.5 MB",
        "20 GB",
    ]
