"""The shop as a Django site with ATOMIC_REQUESTS. Each request has a new connection, as by default."""

import json
import os

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import IntegrityError, connection, models, transaction
from django.http import JsonResponse
from django.test import RequestFactory
from django.urls import path

from serving import expect, serve

settings.configure(
    SECRET_KEY="test",
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF=__name__,
    DEBUG_PROPAGATE_EXCEPTIONS=True,
    DEFAULT_AUTO_FIELD="django.db.models.AutoField",
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"],
    DATABASES={
        "default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"], "ATOMIC_REQUESTS": True}
    },
)
application = get_wsgi_application()


class Product(models.Model):
    shop = models.IntegerField()
    price = models.IntegerField()

    class Meta:
        app_label, db_table = "shop", "product"


class Purchase(models.Model):
    shop = models.IntegerField()
    product = models.ForeignKey(Product, models.PROTECT)

    class Meta:
        app_label, db_table = "shop", "purchase"


def view(request, shop):
    expect(connection.in_atomic_block, True)
    product = Product.objects.get(pk=100 * shop + 1)
    answer = [product.price, Product.objects.filter(shop=shop).count(), Purchase.objects.filter(product__shop=shop).count()]
    if request.method == "POST":
        Purchase.objects.create(shop=shop, product=product)
        answer.append(Purchase.objects.filter(shop=shop).count())
    return JsonResponse(answer, safe=False)


urlpatterns = [path("<int:shop>", view)]


def handle(request, shop):
    # Django's test client would keep the connection open between requests.
    environ = RequestFactory().generic("POST" if request == "buy" else "GET", f"/{shop}").environ
    response = application(environ, lambda status, headers: expect(status, "200 OK"))
    response.close()
    return json.loads(response.content)


def extras():
    first = Product.objects.filter(pk=1)
    with transaction.atomic():
        # The savepoint is made before the transaction has a server.
        expect(first.get().price, 2)
        try:
            with transaction.atomic():
                first.select_for_update().get()
                first.update(price=5)
                Product.objects.create(id=1, shop=0, price=0)
            raise AssertionError("a duplicate was accepted")
        except IntegrityError:
            expect(first.get().price, 2)

    # Outside a transaction this is a held cursor.
    products = Product.objects.filter(shop=0).order_by("id").iterator(chunk_size=3)
    expect([(p.id, first.get().price) for p in products], [(n, 2) for n in range(1, 11)])

    # What the test runner does: create a database, migrate it, copy it for a worker, and drop both.
    creation = connection.creation
    creation.create_test_db(verbosity=0, autoclobber=True)
    expect("auth_user" in connection.introspection.table_names(), True)
    creation.clone_test_db("1", verbosity=0)
    creation.destroy_test_db(verbosity=0, suffix="1")
    creation.destroy_test_db(os.environ["PGDATABASE"], verbosity=0)


serve(handle, extras)
