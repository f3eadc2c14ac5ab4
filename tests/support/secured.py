"""A real broker with TLS, SASL and ACLs, and the `[kafka]` options that reach it."""

import re

import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)
from cryptography.hazmat.primitives import serialization

from producer_sim.broker import Broker
from producer_sim.processes import LOOPBACK, free_port
from tests.support.producing import TIMEOUT_S, connection

PASSWORD = "correct-horse"
USERS = ["root", "worker", "admin", "client", "checker", "nobody"]


class SecuredBroker(Broker):
    """`root`, the client certificate and the plaintext port may do anything; others need ACLs."""

    def __init__(self, folder):
        self.folder = folder
        self.authority = trustme.CA()
        self.ports = {protocol: free_port() for protocol in ["SSL", "SASL_SSL", "SASL_PLAINTEXT"]}
        self.ca_file = self.saved("ca.pem", self.authority.cert_pem)
        pkcs8 = self.saved("server.pem", pkcs8_and_chain(self.authority.issue_cert(LOOPBACK)))
        plain = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        logins = {
            "plain": " ".join([plain, *(f'user_{user}="{PASSWORD}"' for user in USERS)]) + ";",
            "scram-sha-256": scram,
            "scram-sha-512": scram,
        }
        properties = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": pkcs8,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "ssl.principal.mapping.rules": "RULE:^.*CN=([a-z]+).*$/$1/,DEFAULT",
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
            "listener.name.sasl_plaintext.sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": logins["plain"],
            "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": (
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
                'unsecuredLoginStringClaim_sub="root";'
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:root",
        }
        for mechanism, login in logins.items():
            properties[f"listener.name.sasl_ssl.{mechanism}.sasl.jaas.config"] = login
        users = [f"--add-scram=SCRAM-SHA-{n}=[name=root,password={PASSWORD}]" for n in (256, 512)]
        super().__init__(
            folder / "kafka", properties=properties, listeners=self.ports, format_arguments=users
        )

    def at(self, protocol):
        return f"{LOOPBACK}:{self.ports[protocol]}"

    def saved(self, name, blob):
        blob.write_to_path(self.folder / name)
        return str(self.folder / name)

    def login(self, user="root", mechanism="PLAIN"):
        return {
            "security_protocol": "SASL_SSL",
            "ssl_cafile": self.ca_file,
            "sasl_mechanism": mechanism,
            "sasl_plain_username": user,
            "sasl_plain_password": PASSWORD,
        }

    def allow(self, user, acls):
        """Grant the ACLs, given as `ucb topics --json` lists them."""
        bindings = [
            AclBinding(
                ResourceType["BROKER" if acl["type"] == "cluster" else acl["type"].upper()],
                acl["name"],
                ResourcePatternType.LITERAL,
                f"User:{user}",
                "*",
                AclOperation[re.sub(r"\B([A-Z])", r"_\1", operation).upper()],
                AclPermissionType.ALLOW,
            )
            for acl in acls
            for operation in acl["operations"]
        ]
        admin = AdminClient(connection(self.address))
        for future in admin.create_acls(bindings).values():
            future.result(TIMEOUT_S)


def pkcs8_and_chain(leaf, password=None):
    """Java reads only PKCS #8 keys."""
    key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
    cipher = serialization.BestAvailableEncryption(password.encode()) if password else None
    pem = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        cipher or serialization.NoEncryption(),
    )
    return trustme.Blob(pem + leaf.cert_chain_pems[0].bytes())
