"""An API on Django REST framework, with its own paging, parsers and redirects. It listens on loopback."""

import hashlib
from wsgiref.simple_server import make_server

import django
from django.conf import settings

settings.configure(
    ROOT_URLCONF=__name__,
    SECRET_KEY="only for this test",
    ALLOWED_HOSTS=["127.0.0.1"],
    INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"],
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    REST_FRAMEWORK={"PAGE_SIZE": 10, "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"]},
)
django.setup()

# These need the settings.
from django.contrib.auth.models import Group
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.urls import path
from rest_framework import decorators, generics, pagination, response, serializers


class GroupSerializer(serializers.ModelSerializer):
    class Meta:
        model = Group
        fields = ["id"]


class ByCursor(pagination.CursorPagination):
    ordering = "id"


def groups(pagination_class):
    return generics.ListAPIView.as_view(
        queryset=Group.objects.order_by("id"), serializer_class=GroupSerializer, pagination_class=pagination_class
    )


@decorators.api_view(["POST"])
def echo(request):
    fields = {name: request.data.getlist(name) for name in request.data if name not in request.FILES}
    files = [[file.name, file.content_type, hashlib.md5(file.read()).hexdigest()] for file in request.FILES.values()]
    return response.Response({"fields": fields, "files": files})


urlpatterns = [
    path("by-number/", groups(pagination.PageNumberPagination)),
    path("by-offset/", groups(pagination.LimitOffsetPagination)),
    path("by-cursor/", groups(ByCursor)),
    path("echo/", echo),
]

call_command("migrate", verbosity=0)
Group.objects.bulk_create(Group(name=str(number)) for number in range(95))
with make_server("127.0.0.1", 0, get_wsgi_application()) as server:
    print(f"Running on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
