"""Forms are read as Starlette reads them, however they are cut into pieces."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartParser

from yoloserve.service.errors import RequestError
from yoloserve.service.http.forms import Form, MultipartReader

DISPOSITIONS = [
    b'Content-Disposition: form-data; name="image"; filename="a.jpg"',
    b"content-disposition:form-data; name=image; filename=a.jpg; filename*=utf-8''b.jpg",  # .NET
    b'Content-Type: image/png\r\nCONTENT-DISPOSITION: form-data; filename=""; name="blob"',
    b'Content-Disposition: form-data; name="a"; filename="C:\\photos\\caf\xc3\xa9;.jpg"',
    b'Content-Disposition: attachment; name="\xc3\xa9"; filename="\\"\xc3\xa9\\""\r\nX-Y: z',
    b'Content-Disposition: form-data; name="api_key"',
    b"Content-Disposition: form-data; name=min_confidence\r\nContent-Type: text/plain",
]
CONTENT = st.lists(st.sampled_from([b"\r\n", b"--", b"\r\n--b", b"\xc3\xa9", b"x"])).map(b"".join)


def read(content_type, pieces):
    form = Form()
    reader = MultipartReader(form, content_type, most_images=64)
    for piece in pieces:
        reader.write(piece)
    reader.finish()
    return form


async def read_with_starlette(content_type, body):
    async def stream():
        yield body

    form = Form()
    parsed = await MultiPartParser(Headers({"content-type": content_type}), stream()).parse()
    for name, value in parsed.multi_items():
        if isinstance(value, str):
            form.add_field(name, value)
        else:
            form.names.append(value.filename or name)
            form.images.append(value.file.read())
    await parsed.close()
    return form


@given(
    parts=st.lists(st.tuples(st.sampled_from(DISPOSITIONS), CONTENT), min_size=1, max_size=5),
    preamble=st.sampled_from([b"", b"\r\n", b"some text\r\n"]),
    epilogue=st.sampled_from([b"", b"\r\n", b"\r\nsome text"]),
    parameters=st.sampled_from(["boundary=b1", 'charset=utf-8; Boundary="b1"']),
    piece_size=st.integers(1, 200),
)
def test_a_form_is_read_as_starlette_reads_it(parts, preamble, epilogue, parameters, piece_size):
    body = b"".join(b"--b1\r\n%s\r\n\r\n%s\r\n" % part for part in parts)
    body, content_type = preamble + body + b"--b1--" + epilogue, f"multipart/form-data;{parameters}"
    pieces = [body[start : start + piece_size] for start in range(0, len(body), piece_size)]
    assert read(content_type, pieces) == asyncio.run(read_with_starlette(content_type, body))


@pytest.mark.parametrize(
    ("disposition", "content", "count", "cause"),
    [
        (b"name=a", b"", 65, "64 fields"),
        (b"name=a", bytes((1 << 20) + 1), 1, "1 MiB"),
        (b"name=a; filename=a", b"", 65, "64 images"),
        (b"filename=a", b"", 1, "no name"),
        (b"name=a" + b";" * 300, b"", 1, "too many parameters"),
        (b"name=" + b"a" * 100_000, b"", 1, "header size"),
        (b"name=a" + b"\r\nX: y" * 1000, b"", 1, "header count"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_forms_limits_are_named(disposition, content, count, cause):
    part = b"--b\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n" % (disposition, content)
    with pytest.raises(RequestError, match=cause):
        read("multipart/form-data; boundary=b", [part * count + b"--b--"])


def test_a_content_type_with_too_many_parameters_is_refused():
    with pytest.raises(RequestError, match="its Content-Type has too many parameters"):
        read("multipart/form-data; boundary=b" + ";" * 300, [b"--b--"])
