import json
import shlex

import pytest

from finishd.model.masking import mask_secrets

S = "Zq8xV3nB7mK1pL9wR4tY6uD2"
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSj" + S


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"using {prefix}{S} now"
            for prefix in ["hf_", "sk-", "sk-ant-api03-", "nvapi-", "ghp_", "glpat-", "xoxb-"]
        ),
        f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{S}",
        f"could not reach postgresql://bob:{S}@db.example.org/x",
        f"redis://:p@ss{S}@cache:6379",
        f"git clone https://{S}@git.example.org/a.git",
        f"403 for https://b.example.org/k?X-Amz-Date=1&X-Amz-Signature={S}&x=1",
        f"https://a.example.org/c?sv=2020&sig={S}",
        f"https://hooks.slack.com/services/T0/B0/{S}",
        f"Authorization: Basic {S}==",
        f"headers={{'Authorization': 'Bearer {S}', 'a': 1}}",
        f"Cookie: a=b; session={S}",
        f"+ curl -s -u bob:{S} https://example.org",
        f"+ export AWS_SECRET_ACCESS_KEY={S}",
        f"+ wandb login {S}",
        f"WANDB_API_KEY={S}",
        f"DB_PASS={S}",
        f"password={S}",
        f"password: {S}",
        f'{{"api_key": "two words {S}"}}',
        f'{{\\"password\\": \\"{S}\\"}}',
        f"os.environ['HF_TOKEN'] = '{S}'",
        f"secret=b'{S}'",
        f'password="{S}',
        f"train.py --hf-token {S} --lr 3",
        f"['train.py', '--password', '{S}']",
        f"  wandb_api_key ................... {S}",
        f"x-api-key: {S}",
        f"Incorrect API key: {S}",
        f"-----BEGIN OPENSSH PRIVATE KEY-----\n{S}\n-----END OPENSSH PRIVATE KEY-----",
        f"-----BEGIN PRIVATE KEY-----\\n{S}",
        f"[rank0]: {KEY_LINE}",
        f"train_hf_{S}",
        f"sweep-ghp_{S}-2",
        f"wandb.login(key='{S}')",
        f"wandb_key={S}",
        f"echo '{S}' | docker login -u bob --password-stdin",
        f"Server=db;User ID=bob;Pwd=/{S};",
        f"https://bob:12/{S}@example.org/a",
        f"--wandb-key {S}",
        f'{{"auth": "{S}=="}}',
        f"eos_token=a,password={S}",
        f"İİİİİİİİİİİİİİİİ password={S}",
        f"curl -u {S}: https://example.org",
    ],
)
def test_a_credential_is_masked(line):
    masked = mask_secrets(line)
    assert S not in masked
    assert "[masked]" in masked
    assert mask_secrets(masked) == masked


@pytest.mark.parametrize(
    "line",
    [
        "tokenizer=gpt2-medium max_tokens=8 num_tokens: 123456789",
        "eos_token='<|endoftext|>' pad_token: [PAD_TOKEN] ms/token: 12.3456",
        "use_auth_token=True password=None",
        "SyntaxError: Unexpected token: function_name",
        "Invalid token: expired",
        "KeyError: 'password'",
        "bash: syntax error near unexpected token `newline'",
        "Permission denied (publickey,password).",
        "import sk-learn-is-not-a-real-package-name",
        "hf_hub_download(repo) failed for https://example.org:8443/a@b",
        "sha256 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
        "Authorization required, but no authorization protocol specified",
        "--tokenizer-type GPT2BPETokenizer --password --verbose",
        "PWD=/home/alice/runs",
        "USER=alice;PWD=/home/alice;OLDPWD=/tmp",
        "SORT_KEY=name PRIMARY_KEY=id SSH_KEY=/home/alice/.ssh/id_ed25519",
        "input_key='text' monitor_key=val_loss key=lambda x: x routing_key=finished.slurm.failed",
        "Missing key: model.layers.0.weight",
        "KeyError: 'WANDB_KEY'",
        "columns ['user', 'password', 'email'] and ['input_key', 'label']",
        "mysql -p mydb -P 3306",
        "docker run -p 8080:80 image",
        "['docker', 'run', '-p', '8080:80']",
        "sshpass -f pw.txt ssh -p 2222 host",
        "mkdir -p out; curl -u alice https://example.org; sort -u a:b",
        "wandb login failed, so run `wandb login` or wandb login --relogin",
        "docker://ubuntu:22.04@sha256:9f86d081884c7d659a2feaa0c55ad015",
        "git+ssh://git@example.org:lab/repo.git@main",
        '{"url":"http://gpu01:8000","mail":"bob@example.org"}',
        "expected amqp://user:password@host:port/vhost",
        "task-sk-finetune-llama-70b-run2",
        "forward pass: 12 ms, bypass=1, path=/a, author: Ann",
        "please set WANDB_API_KEY environment variable; --password is deprecated",
        "n_pass=2 RDZV_KEY=0 and a.zip with -P 4",
        "cat: /etc/passwd: Permission denied",
    ],
)
def test_ordinary_text_is_left_alone(line):
    assert mask_secrets(line) == line


COMMANDS = [
    "curl -s -u bob:{} https://example.org",
    "/usr/bin/curl -sSLu bob:{} https://example.org",
    "curl --user=bob:{} https://example.org",
    "wandb login {}",
    "wandb login --relogin --host https://wandb.example.org {}",
    "sshpass -p {} ssh -p 22 host",
    "sshpass -p{} scp a host:",
    "docker login -u bob -p {} registry.example.org",
    "apptainer registry login -p {} docker://example.org",
    "mysql -h mysql -u bob -p{} db",
    "mysqldump -p{} db",
    "mongosh -u bob -p {}",
    "redis-cli -h cache -a {} ping",
    "ipmitool -U admin -P {} power status",
    "ldapsearch -w {} -b dc=org",
    "smbclient //files/a -U bob%{}",
    "rabbitmqctl add_user bob {}",
    "train.py --password {} --lr 3",
    "train.py --api-key={} --lr 3",
    "env WANDB_KEY={} train.py",
]
PASSWORDS = [
    "Hunt3r2x",
    "Hun&t3r2x",
    "Hun/t3r2x",
    "Hun@t3r2x",
    "Hun't3r2x",
    'Hun"t3r2x',
    "Hun;t3r2x",
]


def assert_gone(line):
    masked = mask_secrets(line)
    assert "Hun" not in masked
    assert "t3r2x" not in masked
    assert mask_secrets(masked) == masked


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "written",
    [" ".join, shlex.join, repr, json.dumps, lambda words: json.dumps(json.dumps(words))],
    ids=["words", "shell", "python", "json", "json_in_json"],
)
def test_a_password_in_a_command_is_masked_however_the_command_is_written(command, written):
    for password in PASSWORDS:
        words = [word.format(password) for word in command.split()]
        assert_gone(f"Command '{written(words)}' returned non-zero exit status 1.")
        assert_gone(written(words))


@pytest.mark.parametrize(
    "form",
    [
        "password={} next",
        "MY_SERVICE_KEY={}",
        "DRIVER={{ODBC 18}};SERVER=db;UID=bob;PWD={};Encrypt=yes",
        "Server=db;User Id=bob;Password={{{}}};",
        "host=db user=bob password={} dbname=a",
        "https://example.org/a?user=bob&password={}&page=2",
        "postgresql://bob:{}@db.example.org:5432/a",
        "amqp://bob:{}@mq/",
        "smtp://bob@example.org:{}@mail",
        "jdbc:oracle:thin:bob/{}@db:1521",
        "bob:{}@tcp(db:3306)/a",
        "machine example.org login bob password {}",
        "setenv DB_PASSWORD {}",
        "aws configure set aws_secret_access_key {}",
    ],
)
def test_no_piece_of_an_awkward_password_is_left(form):
    for password in PASSWORDS:
        assert_gone(form.format(password))


@pytest.mark.parametrize(
    "form",
    [
        "Command '['curl', '-u', 'bob:{}', 'https://example.org']' returned 22",
        "Command 'mysql -p{} db' returned 1",
        "UID=bob;PWD={};Encrypt=yes",
        "https://example.org/a?password={}&page=2",
        "git+https://bob:{}@example.org/repo.git@main",
    ],
)
def test_only_the_secret_goes(form):
    assert mask_secrets(form.format("Hun&t3r2x")) == form.format("[masked]")


@pytest.mark.parametrize(
    "form",
    [
        'wandb.login(key="{}")',
        "wandb.login(anonymous='never', host=hosts[0], key = '{}', relogin=True)",
        'python -c "import wandb; wandb.login(key=\\"{}\\")"',
        'login(token="{}")',
        'huggingface_hub.login("{}")',
        'huggingface_hub.login("{}", add_to_git)',
        "HfFolder.save_token('{}')",
        'smtp.login("bob", "{}")',
        'smtp.login(user, "{}")',
        '--password "{}" next',
        '--password="{}"',
        'sshpass -p "{}" ssh host',
        '{{"api_key": "{}"}}',
        '{{\\"api_key\\": \\"{}\\"}}',
        '["mysql", "-p{}", "db"]',
    ],
)
@pytest.mark.parametrize("quote", ['"', "`"], ids=["as_typed", "through_sacct"])
def test_a_quoted_secret_goes_whole_and_alone(form, quote):
    form = form.replace('"', quote)
    for text in ("SEKRET11abcdef", "two SEKRET10 words", "[masked]"):
        assert mask_secrets(form.format(text)) == form.format("[masked]")


@pytest.mark.parametrize(
    "line", ['password="Hun` t3r2x"', "password=Hun`t3r2x", "wandb.login(key=Hunt3r2xyz)"]
)
def test_a_real_backtick_or_lost_quotes_do_not_save_a_secret(line):
    assert_gone(line)


@pytest.mark.parametrize(
    "line",
    [
        "wandb.login(key=args.key, relogin=True)",
        "wandb.login(key=os.environ['K'], host='https://example.org')",
        "3 login(s) failed; call `login()` or pass `token=True`",
    ],
)
def test_a_login_without_a_secret_is_left_alone(line):
    assert mask_secrets(line) == line


def test_the_rest_of_the_line_survives():
    assert (
        mask_secrets(f"connect(user='a', password='{S}', token={S}): timed out")
        == "connect(user='a', password='[masked]', token=[masked]): timed out"
    )


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    "unit",
    [
        "a",
        "://a:",
        "token=",
        'token="',
        "--a",
        "eyJaaaaaaaa-",
        "curl ",
        "sk-",
        "curl -u '",
        "'curl', ",
        "sshpass ssh ",
        "curl mysql docker zip ",
        ";pwd=a",
        "eos_token=",
        'password=\\"\\\\',
        "a:@tcp(a",
        "auth('a','",
        "login(",
        "login('a',",
        'login(\\"\\\\',
        "token=`",
        "-----BEGIN PRIVATE KEY-----",
    ],
)
def test_hostile_text_cannot_make_masking_quadratic(unit):
    assert mask_secrets(unit * (300_000 // len(unit)) + "\n")
