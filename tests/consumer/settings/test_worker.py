import pytest

from consumer import InputError, Settings, load_settings
from consumer.core.experiment import Config, Rules
from consumer.settings.paths import Fields, Side

SCRAM = """
[kafka]
security_protocol = "SASL_SSL"
sasl_mechanism = "SCRAM-SHA-512"
sasl_plain_username = "worker"
"""


def test_with_nothing_given_the_defaults_hold():
    assert load_settings() == Settings()


def test_a_file_sets_every_key(saved):
    path = saved("""
        bootstrap_servers = ["a:1", "b"]
        name = "ads"
        impression_topics = "views, events"
        click_topics = ["events"]
        default_experiment = 7
        start = "latest"
        replication_factor = 2
        shards = 16
        window = "1h30m"
        grace = 0
        max_pending = 5e6
        snapshot_interval = "10s"
        policy = "UCB1"
        exploration = 2
        arm_timeout = "2h"
        idle_timeout = "1 day"
        decision_interval = "0.5s"
        decision_format = "json"
        http = "[::1]:80"
    """)
    assert load_settings(path) == Settings(
        bootstrap_servers=("a:1", "b:9092"),
        name="ads",
        impression_topics=("views", "events"),
        click_topics=("events",),
        default_experiment="7",
        start="latest",
        replication_factor=2,
        shards=16,
        rules=Rules(Config("ucb1", 2.0, 5_400_000), 0, 5_000_000, 7_200_000, 86_400_000),
        snapshot_interval_ms=10_000,
        decision_interval_ms=500,
        decision_format="json",
        http=("::1", 80),
    )


def test_variables_override_the_file_key_by_key(saved, monkeypatch):
    monkeypatch.setenv("UCB_CONFIG", str(saved(f'shards = 2\nname = "ads"\n{SCRAM}')))
    monkeypatch.setenv("UCB_SHARDS", "4")
    monkeypatch.setenv("UCB_NAME", "")
    monkeypatch.setenv("UCB_KAFKA_SSL_CHECK_HOSTNAME", "False")
    monkeypatch.setenv("UCB_KAFKA_SASL_PLAIN_PASSWORD", "007")
    monkeypatch.setenv("UCB_FIELDS_CLICKS_IMPRESSION_ID", "request.id,imp.id")
    settings = load_settings()
    assert (settings.shards, settings.name) == (4, "ads")
    assert settings.kafka["sasl_plain_username"] == "worker"
    assert settings.kafka["sasl_plain_password"] == "007"
    assert settings.kafka["ssl_check_hostname"] is False
    assert settings.fields.clicks.impression_id == (("request", "id"), ("imp", "id"))


def test_a_secret_comes_from_a_file_and_is_not_shown(saved, monkeypatch):
    secret = saved("hunter2 \r\n", "password")
    beside_it = load_settings(saved(SCRAM + 'sasl_plain_password_file = "password"'))
    monkeypatch.setenv("UCB_KAFKA_SASL_PLAIN_PASSWORD_FILE", str(secret))
    for settings in beside_it, load_settings(saved(SCRAM)):
        assert settings.kafka["sasl_plain_password"] == "hunter2 "
        assert "hunter2" not in repr(settings)


def test_certificates_are_found_beside_the_file(saved, tmp_path):
    settings = load_settings(saved('[kafka]\nsecurity_protocol = "SSL"\nssl_cafile = "ca.pem"'))
    assert settings.kafka["ssl_cafile"] == str(tmp_path / "ca.pem")


def test_each_side_takes_the_shared_paths_and_then_its_own(saved):
    path = saved(r"""
        [fields]
        arm = 'properties.ad\.id'
        impression_id = ["request.id", "imp.id"]
        click_types = ["Product Clicked, Twice", 2]
        [fields.clicks]
        impression_id = "ref"
    """)
    arm = (("properties", "ad.id"),)
    assert load_settings(path).fields == Fields(
        Side(arm=arm, impression_id=(("request", "id"), ("imp", "id"))),
        Side(arm=arm, impression_id=(("ref",),)),
        click_types=frozenset({"Product Clicked, Twice", "2"}),
        typed=True,
    )


def test_a_file_saved_on_windows_reads_the_same(saved):
    assert load_settings(saved(b'\xef\xbb\xbfname = "ads"\r\n\r\nshards = 2\r\n')) == Settings(
        name="ads", shards=2
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('windw = "1m"', "unknown key 'windw'; did you mean 'window'"),
        ('bootstrap-servers = "a"', "did you mean 'bootstrap_servers'"),
        ("window = 30", "window: 30 is not a duration; give a unit"),
        ('window = "0s"', "window: must be at least 1ms"),
        ("shards = 0", "shards: must be a number from 1 to"),
        ("shards = true", "shards: must be a number"),
        ("shards = 2.5", "shards: must be a whole number"),
        ("exploration = nan", "exploration: must be a number"),
        ('policy = "ucb"', "policy: must be 'kl-ucb' or 'ucb1'"),
        ('name = "my ads"', "name: 'my ads' cannot name a topic"),
        ("click_topics = []", "click_topics: may be empty only if there is a"),
        ('click_topics = "ucb.journal"', "ucb.journal is one of the worker's own topics"),
        ('http = "everywhere"', "http: must be host:port"),
        ('bootstrap_servers = "SSL://u:hunter2@a:1"', "credentials go in \\[kafka\\]"),
        ('[kafka]\nwindow = "1m"', "'window' belongs above the first \\[heading\\]"),
        ("[kafka]\nacks = 1", "kafka: acks: cannot be set"),
        ('[kafka]\n"security.protocol" = "SSL"', "did you mean 'security_protocol'"),
        ('[kafka]\nssl_cafile = "ca.pem"', "ssl_cafile needs security_protocol SSL"),
        (SCRAM, "SCRAM-SHA-512 needs sasl_plain_password"),
        (SCRAM + 'sasl_plain_password = ["hunter2"]', "must be text in quotes"),
        (SCRAM + 'sasl_plain_password_file = "absent"', "cannot read .*absent"),
        ('[fields]\narm = "a..b"', "fields: arm: must be 1 to 16 keys"),
        ('[fields]\ntime = ["a", "b"]', "time: must be one path"),
        ('[fields]\nclick_types = ["impression"]', "'impression' is in both"),
        ('[fields.click]\narm = "a"', "did you mean 'clicks'"),
        ('[experiments.banner]\narms = ["a"]', "for `ucb apply`"),
        ("name = ads", "not valid TOML.*line 1"),
        ("\nname = “ads”", "line 2.*left double quotation mark"),
        ("name = " + "[" * 5000, "nested too deeply"),
        ('name = "ads"'.encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_names_the_key_and_the_fix(saved, content, message):
    with pytest.raises(InputError, match=message) as raised:
        load_settings(saved(content))
    assert "hunter2" not in str(raised.value)


def test_a_mistake_in_a_variable_names_the_variable(monkeypatch):
    monkeypatch.setenv("UCB_WINDOW", "soon")
    with pytest.raises(InputError, match="UCB_WINDOW: 'soon' is not a duration"):
        load_settings()


def test_a_misspelt_variable_is_caught_but_those_of_kubernetes_pass(monkeypatch):
    for service in ["UCB", "UCB_KAFKA", "UCB_STREAM", "UCB_HTTP"]:
        for suffix in ["PORT", "SERVICE_HOST", "SERVICE_PORT", "PORT_9464_TCP_PROTO"]:
            monkeypatch.setenv(f"{service}_{suffix}", "tcp")
    assert load_settings() == Settings()
    monkeypatch.setenv("UCB_BOOTSTRAP_SERVER", "a")
    with pytest.raises(InputError, match="did you mean UCB_BOOTSTRAP_SERVERS"):
        load_settings()
