import time

import pytest

from finishd.config.notify import NotifyConfig
from finishd.model.notice import Notice
from finishd.stages.notify.channels import make_channels
from tests.support.mail import mail_server
from tests.support.verdicts import NOW


# Apprise imports imghdr.
@pytest.mark.filterwarnings("ignore:.imghdr:DeprecationWarning")
def test_a_mail_goes_out_just_after_the_local_time_was_set_back(tmp_path, monkeypatch):
    notice = Notice(
        notice_id="1", user=None, kind="test", made_at=NOW, title="Hi", parts=(), footer="Hi"
    )
    with mail_server(tmp_path) as mail, monkeypatch.context() as patch:
        (channel,) = make_channels(NotifyConfig(urls=(mail.url("ops@example.org"),))).values()
        for zone in ("CEST-2", "CET-1"):
            patch.setenv("TZ", zone)
            time.tzset()
            channel.send(notice)
        assert len(mail.mails("ops")) == 2
    time.tzset()
