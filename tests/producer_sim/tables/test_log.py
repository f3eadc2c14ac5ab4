import gzip
from datetime import UTC, datetime

import polars as pl
import pytest

from consumer import InputError
from producer_sim.tables.log import read_log

PLAIN = "time,arm,reward,probability\n3,b,1250.5,0.25\n1,é,0,0.75\n2,b,1,0.25\n"


def read(tmp_path, data, name="log.csv", named=(), **options):
    path = tmp_path / name
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return read_log(path, dict(named), **options)[0]


def is_the_plain_log(log):
    assert [log.arms[arm] for arm in log.shown] == ["é", "b", "b"]
    assert log.rewards.tolist() == [0, 1, 1250.5]
    assert log.probabilities.tolist() == [0.75, 0.25, 0.25]
    assert log.times_ms.tolist() == [1000, 2000, 3000]


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "type,time,arm,reward,prob\nad,3,b,1250.5,.25\nad,1,é,0,.75\n,2,b,1,.25\n",
        "\ufeffExport, November\r\n\r\nTime;Variant;Revenue;Propensity Score;\r\n"
        "3;b;1.250,50;25%;\r\n;;;;\r\n1; e\u0301 ;0;75%\r\n2;b;1;0,25",
        'agent,timestamp,item_id,click,pscore\n"x; y\nz",1970-01-01 00:00:03 UTC,b,"1,250.50",.25\n'
        '"a;b",1970-01-01T01:00:01+01:00,é,FALSE,.75\nc;d,1970-01-01 00:00:02,b,TRUE,.25\n',
        '{"time": 1, "arm": "é", "probability": 0.75, "tags": [1]}\n\n'
        '{"time": 2, "arm": "b", "probability": "0.25", "reward": true}\n'
        '{"reward": 1250.5, "time": 3, "arm": "b", "probability": 0.25}',
    ],
)
def test_logs_as_people_save_them(tmp_path, text):
    is_the_plain_log(read(tmp_path, text))
    is_the_plain_log(read(tmp_path, gzip.compress(text.encode()), "log.gz"))


@pytest.mark.parametrize("write", ["write_parquet", "write_ndjson"])
def test_typed_and_nested_columns(tmp_path, write):
    frame = pl.DataFrame(
        {
            "time": [datetime.fromtimestamp(second, UTC) for second in (3, 1, 2)],
            "test": [{"cell": "b", "p": 0.25}, {"cell": "é", "p": 0.75}, {"cell": "b", "p": 0.25}],
            "reward": pl.Series([1250.5, None, 1]).cast(pl.Decimal(9, 2)),
            "basket": [[1], [], [2, 3]],
        }
    )
    getattr(frame, write)(tmp_path / "log")
    is_the_plain_log(read_log(tmp_path / "log", {"arm": "test.cell", "probability": "test.p"})[0])


def test_one_experiment_of_several_with_its_units_and_its_own_times(tmp_path):
    text = (
        "experiment,day,userId,arm,reward\nx,02/01/1970,u,a,1\ny,01/01/1970,u,c,1\n"
        "x,03/01/1970,,b,0\nx,04/01/1970,,b,0\nx,05/01/1970,u,a,0\n"
    )
    with pytest.raises(InputError, match=r"\['x', 'y'\].*--only"):
        read(tmp_path, text)
    log = read(tmp_path, text, named={"time": "day"}, time_format="%d/%m/%Y", only="x")
    assert (log.arms, (log.times_ms // 86_400_000).tolist()) == (["a", "b"], [1, 2, 3, 4])
    assert log.units[0] == log.units[3]
    assert len(set(log.units)) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("arm,reward\n", "no rows"),
        ("cell,reward\na,1\n", "no column for the arm.*'cell'.*--arm"),
        ("arm,clicked,revenue\na,1,5\n", "'clicked' or 'revenue'.*--reward"),
        ("arm,reward\na,0\nb,\n", "line 3, column 2: the empty cell"),
        ("arm,reward\na,0\n,1\n", "line 3, column 1"),
        ("arm,reward\na,0\na,1\n", "2 to 1,000 arms"),
        ("arm,reward\na,0\nb,1\nTotal,1\n", "line 4.*sums up"),
        ("arm,reward\na,0\nb,19,90\n", "line 3 has more"),
        ('arm,reward\na,0\n"b,1\na,1\n', "stray quote"),
        (PLAIN.replace("0.75", "75"), "line 3, column 4: '75' is not a probability"),
        (PLAIN.replace("0.75", "0"), "not a probability"),
        (PLAIN.replace("3,b", "01/02/2026,b"), "--time-format"),
        (PLAIN.encode("utf-16"), "UTF-8"),
        (("arm,reward\n" + "a,0\n" * 5_000 + "é,1\n").encode("latin-1"), "UTF-8"),
        ('{"arm": "a", "reward": 1}\n' * 10_001 + '{"arm": "b", "rew', "line 10,002"),
        ('{"arm": "a", "reward": 1}\n{"reward": 0}', "record 2, column 'arm'"),
        ("event,arm,revenue\nview,a,\nview,b,\norder,b,9\n", "'order' beside 'view'"),
        (b"PAR1 cut short", "damaged"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_doubtful_logs_are_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)
