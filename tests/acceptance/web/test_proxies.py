"""The shipped configurations, in a real nginx and a real Apache."""

import base64
import contextlib
import hashlib
import re
import subprocess

import httpx
import pytest

from samples.troubles import ARRAY, RESTARTED
from tests.support import labs
from tests.support.web import ADMIN, SECRET, as_user, behind_a_proxy, serving

PASSWORD = "correct horse"
NGINX = """
daemon off; pid {folder}/pid; events {{}}
http {{
    access_log off;
    {temporary}
    # A site's looser rule must not let anybody in under a name of their choice.
    satisfy any; allow all;
    server {{ listen 127.0.0.1:{port}; include {folder}/finishd.conf; }}
}}
"""
APACHE = """
ServerName localhost
Listen 127.0.0.1:{port}
PidFile {folder}/pid
DefaultRuntimeDir {folder}
ErrorLog {folder}/errors
{modules}
User nobody
Group nogroup
Include {folder}/finishd.conf
"""
MODULES = "mpm_event alias authn_core authn_file authz_core authz_user auth_basic headers proxy proxy_http"


@contextlib.contextmanager
def proxy(name, folder, port, prefix):
    program = {"nginx": "nginx", "apache": "apache2"}[name]
    labs.need_programs(program, remedy="apt install nginx apache2-bin")
    shipped = (labs.ROOT / "deploy" / name / "finishd.conf").read_text()
    here = re.sub(r"/etc/(nginx|apache2)|/run/finishd-web", str(folder), shipped)
    (folder / "finishd.conf").write_text(here.replace("location /finishd/", f"location {prefix}/"))
    [secret_line] = re.findall(r"only root may read: +(.*)", shipped)
    (folder / "finishd-secret.conf").write_text(secret_line.replace("THE SECRET", SECRET))
    digest = base64.b64encode(hashlib.sha1(PASSWORD.encode()).digest()).decode()
    users = (f"{each}:{{SHA}}{digest}\n" for each in (ADMIN, "alice", "bob"))
    (folder / "finishd.htpasswd").write_text("".join(users))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    load = "LoadModule {0}_module /usr/lib/apache2/modules/mod_{0}.so"
    (main := folder / "main.conf").write_text(
        (NGINX if name == "nginx" else APACHE).format(
            folder=folder,
            port=port,
            temporary=" ".join(f"{each}_temp_path {folder}/{each};" for each in kinds),
            modules="\n".join(map(load.format, MODULES.split())),
        )
    )
    flags = ["-e", "stderr", "-c", main] if name == "nginx" else ["-DFOREGROUND", "-f", main]
    with subprocess.Popen([program, *flags], env={"PATH": labs.PATH}, process_group=0) as process:
        try:
            labs.wait_until(lambda: (folder / "pid").exists() or process.poll() is not None)
            yield
        finally:
            process.terminate()


@pytest.mark.parametrize(
    ("name", "prefix"), [("nginx", "/finishd"), ("nginx", ""), ("apache", "/finishd")]
)
def test_behind_a_real_proxy_each_sees_their_own(sample, name, prefix):
    origin = f"http://127.0.0.1:{(port := labs.free_port())}"
    with labs.open_folder() as folder:
        env = behind_a_proxy(folder) | {"FINISHD_WEB_URL": f"{origin}{prefix}/"}
        with (
            serving("--state-dir", sample, "--address", folder / "socket", env=env) as server,
            proxy(name, folder, port, prefix),
            httpx.Client(base_url=origin, trust_env=False, follow_redirects=True) as client,
        ):

            def get(path, user, **options):
                return client.get(path, auth=(user, PASSWORD), **options)

            job = f"{prefix}/jobs/{RESTARTED}"
            assert [get(job, each).status_code for each in (ADMIN, "alice", "bob")] == [
                200,
                200,
                404,
            ]
            assert get(job, "bob", headers=as_user(ADMIN)).status_code == 404
            assert client.get(job, headers=as_user(ADMIN)).status_code == 401
            assert client.get(job, auth=(ADMIN, "wrong")).status_code == 401
            assert server.get(job, headers={"X-Remote-User": ADMIN}).status_code == 401
            assert "token" not in server.process.printed()

            pages = [get(each, "alice") for each in (prefix or "/", job, f"{prefix}/jobs/{ARRAY}")]
            assert "default-src 'none'" in pages[0].headers["Content-Security-Policy"]
            links = {
                it
                for page in pages
                for it in re.findall(r'(?:href|src|action)="(/.*?)"', page.text)
            }
            assert len(links) > 30
            for link in links:
                assert link.startswith(f"{prefix}/")
                assert get(link.replace("&amp;", "&"), "alice").is_success, link
            described = get(f"{prefix}/api/v1/openapi.json", "bob").json()
            assert described["servers"] == [{"url": f"{prefix}/api/v1"}]


def test_a_proxy_may_take_the_prefix_off(sample, tmp_path):
    env = behind_a_proxy(tmp_path) | {"FINISHD_WEB_URL": "https://hpc.example.org/tools/why"}
    with serving("--state-dir", sample, env=env) as server:
        for path in ("/jobs", "/tools/why/jobs"):
            assert 'href="/tools/why/failures"' in server.get(path).text
