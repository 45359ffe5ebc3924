"""Calls through boto3 and their teardown, against moto's server."""

import io
import json
import random
import socket
import sys
import time
from datetime import UTC, datetime, timedelta
from functools import cache
from types import SimpleNamespace

import pytest
from boto3.s3.transfer import S3Transfer, TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

from support.harness.project import until
from support.in_process.effect_run import EffectRun
from support.servers.aws import KEYS, REGION, aws, new_name  # noqa: F401
from takeback.contract.errors import TakebackError
from takeback.control.operations import restore_home
from takeback.effects import cloud
from takeback.effects.base.restored_versions import Aliases
from takeback.effects.cloud import call, instances
from takeback.effects.revert import reverter
from takeback.store import machine_id
from takeback.store.home import Home
from takeback.store.maintenance.backup import back_up
from takeback.store.runs import restore_markers
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.capture import no_progress

pytestmark = pytest.mark.server

# ruff: noqa: F811

LAUNCH = {"ImageId": "ami-12345678", "MinCount": 1, "MaxCount": 1}
CORS_RULE = {"AllowedMethods": ["GET"], "AllowedOrigins": ["*"]}
PARTS = TransferConfig(multipart_threshold=1)
DRESSED = {
    "ContentType": "text/csv",
    "CacheControl": "max-age=60",
    "Metadata": {"owner": "ann"},
    "Tagging": "team=a%20b",
    "StorageClass": "STANDARD_IA",
    "ACL": "public-read",
}


def clients(aws, session):
    return cache(lambda service="s3", attempts=1: aws.client(session, service, attempts))


@pytest.fixture(scope="module")
def agent(aws):
    return clients(aws, cloud.track(cloud.track(aws.session())))


@pytest.fixture(scope="module")
def person(aws):
    return clients(aws, aws.session())


@pytest.fixture
def effect_run(tmp_path, aws):
    aws.faults.clear()
    with EffectRun(tmp_path).recording() as made:
        yield made


@pytest.fixture
def bucket(person):
    """The person's, with ways to write and read it."""
    s3, name = person(), new_name()
    s3.create_bucket(Bucket=name)

    def at(key):
        return {"Bucket": name, "Key": key}

    def contents():
        keys = [each["Key"] for each in s3.list_objects_v2(Bucket=name).get("Contents", ())]
        return {key: s3.get_object(**at(key))["Body"].read() for key in keys}

    def versions():
        listed = s3.list_object_versions(Bucket=name)
        return {
            (each["Key"], each["VersionId"]) for part in ("Versions", "DeleteMarkers") for each in listed.get(part, ())
        }

    def versioning(status="Enabled"):
        s3.put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": status})

    def put(key, body, **options):
        s3.put_object(**at(key), Body=body, **options)

    return SimpleNamespace(name=name, at=at, contents=contents, versions=versions, versioning=versioning, put=put)


def buckets(person):
    return {each["Name"] for each in person().list_buckets()["Buckets"]}


def queues(person):
    return {url.rpartition("/")[2] for url in person("sqs").list_queues().get("QueueUrls", ())}


def running(person):
    reservations = person("ec2").describe_instances()["Reservations"]
    return {
        one["InstanceId"] for each in reservations for one in each["Instances"] if one["State"]["Name"] == "running"
    }


def foretold(effect_run, **how):
    previews = effect_run.preview(**how)
    assert [each.problem for each in previews if each.problem] == []
    return [line for each in previews for line in each.will]


def roll_back_twice_over(effect_run):
    """Each revert is made again, as after a crash just before its end."""
    for stored in reversed(effect_run.effects):
        effect, site = reverter.load_effect(effect_run.recorder, stored)
        effect.revert(site)
        assert effect_run.move(stored) is None


def test_what_the_agent_created_is_torn_down_in_a_working_order(effect_run, agent, person):
    name, before = new_name(), running(person)
    agent().create_bucket(Bucket=name)
    agent().put_object(Bucket=name, Key="a", Body="one")
    agent().put_object(Bucket=name, Key="a", Body="two")
    agent().create_multipart_upload(Bucket=name, Key="unfinished")
    agent().list_objects_v2(Bucket=name)
    agent("sqs").create_queue(QueueName=name)
    agent("ec2").run_instances(**LAUNCH | {"MinCount": 2, "MaxCount": 2})
    lines = foretold(effect_run)
    assert len(effect_run.effects) == 6 and len(lines) == 7 and all("for good" in line for line in lines)
    assert "vol-" in lines[0] and f"+ s3://{name}/a (3 B" in str(effect_run.diff())
    assert name in buckets(person) & queues(person) and len(running(person) - before) == 2
    assert not any(each in effect_run.journal for each in KEYS.values())
    roll_back_twice_over(effect_run)
    assert name not in buckets(person) | queues(person) and running(person) == before


def test_create_on_what_existed_deletes_nothing(effect_run, agent, person, bucket):
    person("sqs").create_queue(QueueName=bucket.name)
    [earlier] = person("ec2").run_instances(**LAUNCH, ClientToken=bucket.name)["Instances"]
    agent().create_bucket(Bucket=bucket.name)
    agent("sqs").create_queue(QueueName=bucket.name)
    assert effect_run.effects == []
    agent("ec2").run_instances(**LAUNCH, ClientToken=bucket.name)
    assert effect_run.rollback(force=True) == []
    assert bucket.name in buckets(person) & queues(person) and earlier["InstanceId"] in running(person)


def test_objects_come_back_with_their_metadata(effect_run, agent, person, bucket):
    def described(key):
        state = person().head_object(**bucket.at(key))
        tags, acl = person().get_object_tagging(**bucket.at(key)), person().get_object_acl(**bucket.at(key))
        return [state.get(name) for name in (*DRESSED, "ETag")], tags["TagSet"], sorted(map(str, acl["Grants"]))

    odd = "a b/é+${HOME}?.csv"
    bucket.put(odd, b"old", **DRESSED)
    bucket.put("empty", b"")
    bucket.put("other", b"other")
    before = bucket.contents(), described(odd)
    agent().put_object(**bucket.at(odd), Body=b"old", **DRESSED | {"ACL": "private", "StorageClass": "STANDARD"})
    agent().put_object(**bucket.at(odd), Body=io.BytesIO(b"new"))
    agent().copy_object(**bucket.at("other"), CopySource=bucket.at(odd))
    assert bucket.contents()["other"] == b"new"
    agent().delete_object(**bucket.at("never"))
    agent().delete_objects(Bucket=bucket.name, Delete={"Objects": [{"Key": each} for each in (odd, "empty", "never")]})
    assert len(foretold(effect_run)) == 5
    roll_back_twice_over(effect_run)
    assert (bucket.contents(), described(odd)) == before


@pytest.mark.parametrize("status", ["Enabled", "Suspended"])
def test_a_versioned_bucket_gets_its_own_versions_back(effect_run, agent, bucket, status):
    if status == "Enabled":
        bucket.put("unversioned", b"old")
    bucket.versioning()
    bucket.put("a", b"old")
    bucket.versioning(status)
    before = bucket.contents(), bucket.versions()
    for key in [*before[0], "new"]:
        agent().put_object(**bucket.at(key), Body=b"new")
    if status == "Enabled":
        agent().delete_object(**bucket.at("a"))
        agent().delete_objects(Bucket=bucket.name, Delete={"Objects": [{"Key": "new"}], "Quiet": True})
    foretold(effect_run)
    assert effect_run.rollback() == []
    assert bucket.contents() == before[0]
    assert bucket.versions() == before[1] or status == "Suspended"  # There moto loses the older versions.


def test_a_versioned_bucket_of_the_agents_is_emptied_and_other_calls_are_named(effect_run, agent, person):
    name = new_name()
    agent().create_bucket(Bucket=name)
    agent().put_bucket_versioning(Bucket=name, VersioningConfiguration={"Status": "Enabled"})
    agent().put_bucket_tagging(Bucket=name, Tagging={"TagSet": [{"Key": "note", "Value": "not-for-the-journal"}]})
    agent().put_object(Bucket=name, Key="a", Body=b"1")
    agent().delete_object(Bucket=name, Key="a")
    named = [each.summary for each in effect_run.effects if each.irreversible]
    assert named == [f"s3 PutBucketVersioning s3://{name}", f"s3 PutBucketTagging s3://{name}"]
    assert effect_run.preview()[-1].problem is None and "not-for-the-journal" not in effect_run.journal
    assert len(effect_run.rollback()) == 2 and name not in buckets(person)


def test_transfers_and_resources_are_journaled_from_their_threads(effect_run, aws, agent, person, bucket, tmp_path):
    old = random.Random(1).randbytes(2_500_000)
    person().upload_fileobj(io.BytesIO(old), **bucket.at("big"), Config=PARTS)
    (path := tmp_path / "new").write_bytes(b"new")
    progress = []
    resource = cloud.track(aws.session()).resource("s3", endpoint_url=aws.url, config=agent().meta.config)
    resource.Bucket(bucket.name).upload_file(path, "big", Config=PARTS)
    agent().upload_file(path, bucket.name, "big", Callback=progress.append)
    agent().copy(bucket.at("big"), bucket.name, "copy")
    with S3Transfer(agent()) as transfer:
        transfer.upload_file(str(path), bucket.name, "by-hand")
    assert bucket.contents() == dict.fromkeys(["big", "by-hand", "copy"], b"new") and sum(progress) == 3
    resource.Bucket(bucket.name).objects.all().delete()
    assert len(effect_run.effects) == 6 and effect_run.rollback() == []
    assert bucket.contents() == {"big": old}


def test_a_crash_after_an_object_is_written_back_ends_the_same(effect_run, agent, person, bucket, monkeypatch):
    agent().upload_fileobj(io.BytesIO(b"in parts"), **bucket.at("a"), Config=PARTS)
    agent().put_object(**bucket.at("a"), Body=b"whole")
    effect, site = reverter.load_effect(effect_run.recorder, effect_run.effects[-1])
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Aliases, "add", lambda *_: sys.exit())
        effect.revert(site)
    assert effect_run.rollback() == [] and bucket.contents() == {}


def test_what_cannot_be_kept_is_irreversible_and_named(effect_run, aws, bucket):
    s3 = aws.client(cloud.track(aws.session(), max_size=10), "s3")
    for key, body in {"large": b"x" * 11, "small": b"x"}.items():
        bucket.put(key, body)
    s3.put_object(**bucket.at("large"), Body=b"y" * 11)
    s3.delete_objects(Bucket=bucket.name, Delete={"Objects": [{"Key": "large"}, {"Key": "small"}]})
    assert "11 B" in effect_run.effects[0].irreversible and "max_size" in effect_run.effects[0].irreversible
    assert f"s3://{bucket.name}/large: It is irreversible" in effect_run.rollback()[0]
    assert bucket.contents() == {"small": b"x"}
    bucket.versioning()
    version = s3.put_object(**bucket.at("large"), Body=b"z" * 11)["VersionId"]
    s3.delete_object(**bucket.at("large"), VersionId=version)
    assert [bool(each.irreversible) for each in effect_run.effects[-2:]] == [False, True]


@pytest.mark.parametrize("versioned", [False, True])
def test_an_object_that_someone_changed_since_is_stuck(effect_run, agent, person, bucket, versioned):
    if versioned:
        bucket.versioning()
    for key in "changed", "tagged", "deleted":
        bucket.put(key, b"old")
        agent().put_object(**bucket.at(key), Body=b"new")
    agent().put_object(**bucket.at("new"), Body=b"new")
    bucket.put("changed", b"theirs")
    bucket.put("new", b"theirs")
    person().put_object_tagging(**bucket.at("tagged"), Tagging={"TagSet": [{"Key": "keep", "Value": "this"}]})
    person().delete_object(**bucket.at("deleted"))
    theirs, problems = bucket.contents(), [each.problem for each in effect_run.preview()]
    assert effect_run.rollback() == problems and all("Someone has" in each for each in problems)
    assert bucket.contents() == theirs
    assert effect_run.rollback(force=True) == []
    assert bucket.contents() == dict.fromkeys(["changed", "deleted", "tagged"], b"old")


def hiding_tag_counts(client):
    """As botocore 1.36 does, which knows no TagCount in a HEAD, and as some servers do."""
    client.meta.events.register("after-call.s3.HeadObject", lambda parsed, **_: parsed.pop("TagCount", None) and None)
    return client


def test_tags_encryption_and_class_come_back_where_a_head_tells_of_no_tags(effect_run, aws, person, bucket):
    bucket.put("a", b"old", **DRESSED, ServerSideEncryption="aws:kms", SSEKMSKeyId="a-key")
    hiding_tag_counts(aws.client(cloud.track(aws.session()), "s3")).put_object(**bucket.at("a"), Body=b"new")
    assert effect_run.rollback() == []
    state = person().head_object(**bucket.at("a"))
    assert person().get_object_tagging(**bucket.at("a"))["TagSet"] == [{"Key": "team", "Value": "a b"}]
    assert (state["SSEKMSKeyId"], state["StorageClass"]) == ("a-key", "STANDARD_IA")


@pytest.mark.parametrize(("part", "named"), [("tagging", "tags"), ("acl", "grants")])
def test_what_may_not_be_read_is_named_and_the_rest_comes_back(effect_run, aws, agent, bucket, part, named):
    bucket.put("a", b"old", **DRESSED)
    aws.faults[f"?{part}"] = ["AccessDenied"] * 100
    for key in "a", "a", "own", "own":
        agent().put_object(**bucket.at(key), Body=new_name())
    previewed = [each.problem for each in effect_run.preview() if each.problem]
    assert effect_run.rollback() == previewed == effect_run.rollback() and len(previewed) == 1
    assert f"/a: Its contents are put back, but its {named} could not be read" in previewed[0]
    assert bucket.contents() == {"a": b"old"}


def test_what_an_object_cannot_have_or_keeps_in_a_version_need_not_be_read(effect_run, aws, agent, person, bucket):
    bucket.put("a", b"old")
    controls = {"Rules": [{"ObjectOwnership": "BucketOwnerEnforced"}]}
    person().put_bucket_ownership_controls(Bucket=bucket.name, OwnershipControls=controls)
    aws.faults.update({"?tagging": ["NotImplemented"] * 100, "?acl": ["AccessDenied"] * 100})
    agent().put_object(**bucket.at("a"), Body=b"new")
    assert effect_run.rollback() == []
    bucket.versioning()
    bucket.put("a", b"old", Tagging="a=b")
    aws.faults["?tagging"] = ["AccessDenied"] * 100
    agent().put_object(**bucket.at("a"), Body=b"new")
    assert effect_run.rollback() == [] and bucket.contents() == {"a": b"old"}


def test_grants_that_do_not_come_back_are_named_until_they_have(effect_run, aws, agent, person, bucket):
    bucket.put("a", b"old", ACL="public-read")
    agent().delete_object(**bucket.at("a"))
    aws.faults["?acl"] = [lambda: person().put_object_acl(**bucket.at("a"), ACL="private") and None]
    assert ["but not its grants" in effect_run.rollback()[0] for _ in range(2)] == [True, True]
    person().put_object_acl(**bucket.at("a"), ACL="public-read")
    assert effect_run.rollback() == [] and bucket.contents() == {"a": b"old"}


def test_a_lock_stays_on_the_version_that_returns_and_holds_the_agents_version(effect_run, agent, person):
    name, hold = new_name(), {"ObjectLockLegalHoldStatus": "ON"}
    person().create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
    person().put_object(Bucket=name, Key="a", Body=b"old", **hold)
    agent().put_object(Bucket=name, Key="a", Body=b"new")
    agent().put_object(Bucket=name, Key="held", Body=b"new", **hold)
    [problem] = effect_run.rollback()
    assert "/held" in problem and person().get_object(Bucket=name, Key="held")["Body"].read() == b"new"
    assert person().get_object(Bucket=name, Key="a")["Body"].read() == b"old"
    assert person().get_object_legal_hold(Bucket=name, Key="a")["LegalHold"] == {"Status": "ON"}


@pytest.mark.parametrize("whose", ["the agent's", "someone's"])
def test_a_change_of_settings_is_a_conflict_unless_it_is_the_runs_own(effect_run, agent, person, bucket, whose):
    name, changer = new_name(), agent if whose == "the agent's" else person
    agent().create_bucket(Bucket=name)
    url = agent("sqs").create_queue(QueueName=name)["QueueUrl"]
    agent().put_object(**bucket.at("a"))
    changer().put_bucket_cors(Bucket=name, CORSConfiguration={"CORSRules": [CORS_RULE]})
    changer("sqs").set_queue_attributes(QueueUrl=url, Attributes={"VisibilityTimeout": "5"})
    changer().put_object_acl(**bucket.at("a"), ACL="public-read")
    agent("sqs").set_queue_attributes(QueueUrl=url, Attributes={"DelaySeconds": "1"})
    agent().put_object_tagging(**bucket.at("a"), Tagging={"TagSet": [{"Key": "a", "Value": "b"}]})
    conflicts = [each for each in effect_run.rollback() if "irreversible" not in each]
    if changer is person:
        assert len(conflicts) == 3 and "attributes of the queue" in conflicts[1] and "CORS rules" in conflicts[2]
        assert name in buckets(person) & queues(person) and "a" in bucket.contents()
        effect_run.rollback(force=True)
    assert name not in buckets(person) | queues(person) and bucket.contents() == {}


@pytest.mark.parametrize("theirs", [False, True])
def test_a_fifo_queue_goes_with_a_long_group_of_the_agents_but_no_message_of_anothers(
    effect_run, agent, person, theirs
):
    name, sqs = f"{new_name()}.fifo", person("sqs")
    attributes = {"FifoQueue": "true", "ContentBasedDeduplication": "true"}
    url = agent("sqs").create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]
    for batch in "abc":
        entries = [{"Id": str(n), "MessageBody": f"{batch}{n}", "MessageGroupId": "g"} for n in range(8)]
        agent("sqs").send_message_batch(QueueUrl=url, Entries=entries)
    if theirs:  # It takes the place of one that was consumed, so the counts do not give it away.
        [first] = sqs.receive_message(QueueUrl=url)["Messages"]
        sqs.delete_message(QueueUrl=url, ReceiptHandle=first["ReceiptHandle"])
        sqs.send_message(QueueUrl=url, MessageBody="theirs", MessageGroupId="g")
    assert len(effect_run.rollback()) == 3 + theirs and (name in queues(person)) == theirs
    if theirs:
        assert sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10)["Messages"][-1]["Body"] == "theirs"


def test_a_call_that_timed_out_is_stuck_while_it_may_still_land(effect_run, aws, agent, person, bucket, monkeypatch):
    name = new_name()
    aws.faults.update({"PutObject": ["GatewayTimeout"] * 2, "CreateBucket": ["GatewayTimeout"]})
    calls = [("put_object", {**bucket.at(key), "Body": b"new"}) for key in ("never", "late")]
    for method, parameters in (calls := [*calls, ("create_bucket", {"Bucket": name})]):
        with pytest.raises(ClientError):
            getattr(agent(), method)(**parameters)
    assert ["may still be carried out" in each for each in effect_run.rollback()] == [True] * 3
    for method, parameters in calls[1:]:
        getattr(person(), method)(**parameters)
    assert len(effect_run.rollback()) == 1 and name not in buckets(person) and bucket.contents() == {}
    later = SimpleNamespace(time=lambda: time.time() + call.LONGEST_CALL)
    monkeypatch.setattr(call, "time", later)
    assert effect_run.rollback() == []


def test_keys_that_have_expired_can_be_renewed(effect_run, aws, agent, person, bucket):
    person("sqs").delete_queue(QueueUrl=agent("sqs").create_queue(QueueName=new_name())["QueueUrl"])
    agent().put_object(**bucket.at("a"))
    aws.faults[f"HEAD /{bucket.name}/a"] = ["ExpiredToken"] * 2
    assert "TAKEBACK_RENEW_AWS_ACCESS_KEY_ID" in effect_run.move(effect_run.effects[-1])
    effect_run.recorder.vault.adopt({f"TAKEBACK_RENEW_{name.upper()}": f"new-{value}" for name, value in KEYS.items()})
    aws.signers.clear()
    aws.faults.clear()
    [problem] = effect_run.rollback()
    assert "another account" in problem and set(aws.signers) == {"new-dummy-key-id"} and bucket.contents() == {}


def test_a_change_between_the_comparison_and_the_write_is_kept(effect_run, aws, agent, bucket):
    bucket.put("a", b"old")
    agent().put_object(**bucket.at("a"), Body=b"new")
    aws.faults[f"PUT /{bucket.name}/a?"] = [lambda: bucket.put("a", b"theirs")]
    assert "PreconditionFailed" in effect_run.rollback()[0] and bucket.contents() == {"a": b"theirs"}


def test_a_resource_that_holds_someone_elses_data_is_stuck(effect_run, agent, person):
    name, sqs, ec2 = new_name(), person("sqs"), person("ec2")
    agent().create_bucket(Bucket=name)
    url = agent("sqs").create_queue(QueueName=name)["QueueUrl"]
    [instance] = agent("ec2").run_instances(**LAUNCH)["Instances"]
    person().put_object(Bucket=name, Key="theirs", Body=b"")
    sqs.send_message(QueueUrl=url, MessageBody="theirs")
    volume = ec2.create_volume(AvailabilityZone=f"{REGION}a", Size=1)["VolumeId"]
    ec2.attach_volume(InstanceId=instance["InstanceId"], VolumeId=volume, Device="/dev/sdh")
    problems = [each.problem for each in effect_run.preview()]
    assert effect_run.rollback() == problems and instance["InstanceId"] in running(person)
    assert volume in problems[0] and "did not send" in problems[1] and "theirs" in problems[2]
    assert len(effect_run.rollback(force=True)) == 2 and name in buckets(person) & queues(person)


def test_a_queue_goes_with_the_agents_own_messages_only(effect_run, agent, person):
    own, mixed = (agent("sqs").create_queue(QueueName=new_name())["QueueUrl"] for _ in range(2))
    agent("sqs").send_message_batch(QueueUrl=own, Entries=[{"Id": each, "MessageBody": each} for each in "ab"])
    agent("sqs").send_message(QueueUrl=mixed, MessageBody="ours")
    sqs = person("sqs")
    sqs.delete_message(
        QueueUrl=mixed, ReceiptHandle=sqs.receive_message(QueueUrl=mixed)["Messages"][0]["ReceiptHandle"]
    )
    sqs.send_message(QueueUrl=mixed, MessageBody="theirs")
    assert "for good, with 2 messages" in effect_run.preview()[-1].will[0]
    *sends, stuck = effect_run.rollback()
    assert len(sends) == 2 and "did not send" in stuck and own.rpartition("/")[2] not in queues(person)
    assert sqs.receive_message(QueueUrl=mixed)["Messages"][0]["Body"] == "theirs"


def test_one_of_the_same_name_that_someone_made_anew_is_left(effect_run, agent, person):
    name = new_name()
    agent().create_bucket(Bucket=name)
    person("sqs").delete_queue(QueueUrl=agent("sqs").create_queue(QueueName=name)["QueueUrl"])
    person().delete_bucket(Bucket=name)
    person("sqs").create_queue(QueueName=name)
    # moto keeps a deleted bucket's tags, and tells its date only to the second.
    until(lambda: time.time() > effect_run.effects[0].data["created"] + 1)
    person().create_bucket(Bucket=name)
    assert ["made it anew" in each for each in effect_run.rollback()] == [True, True]
    assert name in buckets(person) & queues(person)


@pytest.mark.parametrize("lost", ["reply", "request"])
def test_a_call_with_no_reply_has_an_unknown_outcome_that_its_revert_finds_out(
    effect_run, aws, agent, person, bucket, lost, monkeypatch
):
    monkeypatch.setattr(instances, "SHOWS_WITHIN", 0)
    for key in "abc":
        bucket.put(key, key)
    name, before = new_name(), (bucket.contents(), running(person))
    for service, method, parameters in [
        ("s3", "create_bucket", {"Bucket": name}),
        ("s3", "put_object", {**bucket.at("a"), "Body": b"new"}),
        ("s3", "copy_object", {**bucket.at("b"), "CopySource": f"{bucket.name}/c"}),
        ("s3", "delete_object", bucket.at("c")),
        ("sqs", "create_queue", {"QueueName": name}),
        ("ec2", "run_instances", LAUNCH),
    ]:
        aws.faults[agent(service).meta.method_to_api_mapping[method]] = [lost]
        with pytest.raises(BotoCoreError):
            getattr(agent(service), method)(**parameters)
    assert [each.outcome for each in effect_run.effects] == ["unknown"] * 6
    assert (running(person) != before[1]) == (name in buckets(person)) == (lost == "reply")
    assert effect_run.rollback() == []
    assert (bucket.contents(), running(person)) == before and name not in buckets(person) | queues(person)


def test_a_write_that_botocore_repeats_leaves_no_version_behind(effect_run, aws, agent, bucket, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)
    bucket.versioning()
    bucket.put("a", b"old")
    before, aws.faults["PutObject"] = bucket.versions(), ["reply"]
    agent("s3", 2).put_object(**bucket.at("a"), Body=b"new")
    assert len(bucket.versions()) == 3
    assert effect_run.rollback() == [] and bucket.versions() == before


def test_what_was_refused_or_never_sent_leaves_nothing(effect_run, aws, agent):
    with pytest.raises(ClientError):
        agent().put_object(Bucket=new_name(), Key="a")
    for parameters in {}, {"Bucket": "a", "Key": []}:
        with pytest.raises(ParamValidationError):
            agent().put_object(**parameters)
    with socket.socket() as deaf, pytest.raises(BotoCoreError):
        deaf.bind(("127.0.0.1", 0))
        where = {
            "endpoint_url": f"http://127.0.0.1:{deaf.getsockname()[1]}",
            "config": Config(retries={"max_attempts": 0}),
        }
        cloud.track(aws.session()).client("sqs", **where).create_queue(QueueName="a")
    assert effect_run.effects == []
    with effect_run.recorder.log.transaction() as log:
        log.state.gate = "held"
        log.add("noticed", text="held")
    aws.seen.clear()
    with pytest.raises(TakebackError, match="taken over"):
        agent().create_bucket(Bucket=new_name())
    assert aws.seen == []
    with pytest.raises(TakebackError, match=r"takes a boto3\.Session"):
        cloud.track(agent())


def test_a_revert_uses_the_calls_credentials_and_none_of_the_workers(effect_run, aws, bucket, monkeypatch):
    keys = {"aws_access_key_id": "the-agents-key", "aws_secret_access_key": "the-agents-secret"}
    s3 = aws.client(cloud.track(aws.session(**keys)), "s3")
    for key in "ab":
        s3.put_object(**bucket.at(key))
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE", "AWS_DEFAULTS_MODE":
        monkeypatch.setenv(name, "the-workers")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{aws.url}/the-workers")
    aws.seen.clear()
    aws.signers.clear()
    assert effect_run.move(effect_run.effects[-1]) is None
    assert set(aws.signers) == {"the-agents-key"} and "the-workers" not in str(aws.seen)
    effect_run.recorder.vault.empty()
    assert "is not set for this run" in effect_run.rollback()[0] and set(aws.signers) == {"the-agents-key"}


def test_a_profile_gives_new_keys_once_the_calls_have_expired(effect_run, aws, bucket, tmp_path, monkeypatch):
    def issue(key, lasts):
        fields = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "dummy-secret", "SessionToken": "dummy-token"}
        (tmp_path / "keys").write_text(json.dumps({**fields, "Expiration": str(datetime.now(UTC) + lasts)}))

    (tmp_path / "config").write_text(f"[profile work]\ncredential_process = /bin/cat {tmp_path / 'keys'}\n")
    with monkeypatch.context() as patch:
        patch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        issue("the-first-key", timedelta(seconds=100))
        aws.client(cloud.track(aws.session(profile_name="work")), "s3").put_object(**bucket.at("a"))
    issue("the-second-key", timedelta(hours=1))
    aws.signers.clear()
    assert effect_run.rollback() == [] and set(aws.signers) == {"the-second-key"}
    assert "dummy-token" not in effect_run.journal


def test_perform_takes_the_standard_variables_and_gives_json(effect_run, aws, bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", aws.url)
    with pytest.raises(TakebackError, match="no AWS credentials"):
        cloud.perform("s3", "PutObject", bucket.at("a"), REGION)
    for name, value in KEYS.items():
        monkeypatch.setenv(name.upper(), value)
    cloud.perform("s3", "put-object", {**bucket.at("a"), "Body": "é"}, REGION)
    assert json.loads(json.dumps(cloud.perform("s3", "get_object", bucket.at("a"), REGION)))["Body"] == "é"
    for said, wrong in {
        "Did you mean put_object": ("s3", "put_objet", {}),
        "no AWS service": ("s4", "x", {}),
        "Missing required parameter": ("s3", "PutObject", {}),
        "NoSuchKey": ("s3", "GetObject", bucket.at("b")),
    }.items():
        with pytest.raises(TakebackError, match=said):
            cloud.perform(*wrong, REGION)
    assert len(effect_run.effects) == 1 and effect_run.rollback() == [] and bucket.contents() == {}


@pytest.mark.parametrize("host", ["same", "another"])
def test_after_a_restore_on_another_machine_nothing_at_localhost_is_called_gone(
    agent, person, effect_run, tmp_path, monkeypatch, host
):
    here, absent = new_name(), new_name()
    agent().create_bucket(Bucket=here), agent().create_bucket(Bucket=absent)
    monkeypatch.setattr(machine_id, "own_name", lambda: "same")
    backup = back_up(effect_run.run.home, tmp_path / "copy")
    monkeypatch.setattr(machine_id, "own_name", lambda: host)
    restore_home.restore(home := Home(tmp_path / "restored"), backup, no_progress)
    effect_run.run = StoredRun(home, effect_run.run.key)
    person().delete_bucket(Bucket=absent)
    if host == "another":
        assert [restore_markers.OTHER_MACHINE in problem for problem in effect_run.rollback()] == [True, True]
        assert person().head_bucket(Bucket=here)
        assert ["no trace" in problem for problem in effect_run.rollback(force=True)] == [True]
    else:
        assert effect_run.rollback() == []
    assert here not in [each["Name"] for each in person().list_buckets()["Buckets"]]
