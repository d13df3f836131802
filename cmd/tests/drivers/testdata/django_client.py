"""Django's own migrations, forwards and backwards, and ORM work on their tables."""

import os
from concurrent.futures import ThreadPoolExecutor

import django
from django.conf import settings
from django.core.management import call_command
from django.db import IntegrityError, connection, transaction
from django.db.models import Count, F
from django.db.models.functions import Upper

CLIENTS = int(os.environ["CLIENTS"])

settings.configure(
    SECRET_KEY="test",
    TIME_ZONE="Asia/Tokyo",
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("contenttypes", "auth", "sessions", "sites", "flatpages")],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}},
)
django.setup()

# Models can be imported only after the set-up.
from django.contrib.auth.models import Group, User
from django.contrib.sessions.backends.db import SessionStore


def expect(got, want):
    assert got == want, f"got {got!r}, want {want!r}"


def work(owner):
    group, created = Group.objects.get_or_create(name=f"group{owner}")
    expect(created, True)
    for n in range(10):
        user = User.objects.create(username=f"{owner}-{n}")
        user.groups.add(group)
        expect(User.objects.get(pk=user.pk).date_joined, user.date_joined)
    group.user_set.add(*User.objects.bulk_create(User(username=f"{owner}-{n}") for n in range(10, 200)))

    with transaction.atomic():
        User.objects.select_for_update().get(pk=user.pk)
        try:
            with transaction.atomic():
                User.objects.create(username=user.username)
            raise AssertionError("a duplicate was accepted")
        except IntegrityError:
            expect(group.user_set.update(last_name=Upper(F("username"))), 200)
        # Outside a transaction, iterator() declares a held cursor, which pins.
        expect(sum(u.last_name == u.username for u in group.user_set.iterator(chunk_size=30)), 200)

    user.delete()
    expect(Group.objects.annotate(size=Count("user")).get(pk=group.pk).size, 199)
    session = SessionStore()
    session["owner"] = owner
    session.save()
    connection.close()  # as after a request
    expect(SessionStore(session.session_key)["owner"], owner)
    connection.close()


call_command("migrate")
call_command("migrate", "auth", "zero")
expect("auth_user" in connection.introspection.table_names(), False)
call_command("migrate")
with ThreadPoolExecutor(CLIENTS) as threads:
    list(threads.map(work, range(CLIENTS)))
expect(User.objects.count(), 199 * CLIENTS)
call_command("flush", interactive=False)
expect(User.objects.create(username="first").pk, 1)
