"""The API for a user's own photos."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Body, Cookie, HTTPException, Query, Response, UploadFile
from starlette.concurrency import run_in_threadpool as in_thread

from raycap.ablation.fills import general_fills
from raycap.ablation.masks import Region
from raycap.datasets.images import FORMATS, BadImage, decode_image
from raycap.datasets.referring import MAX_QUERY_LETTERS
from raycap.errors import RaycapError
from raycap.metrics.targets import believes, says
from raycap.report.pairs import mark_changes, outlined
from raycap.report.pictures import jpeg, jpeg_uri, thumbnail
from raycap.schema import Pixels
from raycap.web import edits
from raycap.web.guard import MAX_PHOTO_BYTES, MAX_PHOTOS
from raycap.web.history import History
from raycap.web.recent import RecentPhotos
from raycap.words import words
from raycap.workflows.explain.report import heat_picture

BROWSER = "raycap_browser"
SHOWN_SIDE, RESULT_SIDE, MAX_NAME = 1280, 640, 200

Browser = Annotated[str, Cookie(alias=BROWSER, include_in_schema=False)]
Json = dict[str, Any]


class ModelQueue:
    def __init__(self, models: Any, most: int) -> None:
        self._models, self._free = models, most

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        """Taken before a photo is decoded, so that it bounds the memory too."""
        if not self._free:
            raise HTTPException(503, "The server is busy. Try again shortly.", {"Retry-After": "2"})
        self._free -= 1
        try:
            yield
        finally:
            self._free += 1

    async def ask(self, method: str, *given: Any) -> Any:
        if isinstance(found := await getattr(self._models, method).remote(*given), RaycapError):
            raise found
        return found


def photo_routes(queue: ModelQueue, history: History) -> APIRouter:
    api, recent = APIRouter(prefix="/api"), RecentPhotos()

    async def stored(browser: str, entry: str, place: int = 0) -> Pixels:
        data = recent.get(entry) or await in_thread(history.photo, browser, entry, place)
        if data is None:
            raise HTTPException(404, "There is no such photo. Send it to /api/caption for an id.")
        return await in_thread(decode_image, data)

    async def remembered(browser: str, found: Json, photos: list[bytes]) -> Json:
        if browser:
            return found | {"id": await in_thread(history.add, browser, found, photos)}
        return (
            found | {"id": recent.add(photos[0]), "stored": False} if "caption" in found else found
        )

    async def kept(entry: str, kind: str, found: Json) -> Json:
        await in_thread(history.add_result, entry, found := found | {"kind": kind})
        return found

    async def shown(pixels: Pixels, region: Region) -> str:
        return await in_thread(lambda: jpeg_uri(outlined(pixels, region, RESULT_SIDE)))

    @api.get("/fills")
    def fills() -> list[str]:
        """What can hide a region, plug-ins included."""
        return general_fills()

    @api.post("/caption")
    async def caption(image: UploadFile, browser: Browser = "") -> Json:
        """Caption a photo. The `id` in the answer is the `entry` of /api/photos/."""
        async with queue.place():
            data, pixels = await _received(image)
            (said,) = await queue.ask("captions", [pixels])
        found = {"caption": said, "name": _name(image), "size": pixels.shape[1::-1]}
        return await remembered(browser, found, [data])

    @api.post("/story")
    async def story(images: list[UploadFile], browser: Browser = "") -> Json:
        """Tell a story, one sentence for each photo."""
        if len(images) > MAX_PHOTOS:
            raise HTTPException(413, f"A story takes at most {MAX_PHOTOS} photos.")
        async with queue.place():
            files, photos = zip(*[await _received(image) for image in images], strict=True)
            sentences = await queue.ask("use", "story", photos)
        found = {"sentences": sentences, "name": ", ".join(map(_name, images))[:MAX_NAME]}
        return await remembered(browser, found, list(files))

    @api.post("/photos/{entry}/regions")
    async def regions(entry: str, browser: Browser = "") -> Json:
        """The most confident object of each label, and the text boxes."""
        async with queue.place():
            objects, lines = await queue.ask("use", "regions", await stored(browser, entry))
        return {
            "objects": [{"label": o.label, "score": o.score, "box": o.box} for o in objects],
            "text": [{"label": line.text, "score": line.score, "box": line.box} for line in lines],
        }

    @api.post("/photos/{entry}/hide")
    async def hide(entry: str, hiding: edits.Hiding, browser: Browser = "") -> Json:
        """Hide some boxes, and caption the photo again."""
        async with queue.place():
            pixels = await stored(browser, entry)
            variant, region = await in_thread(edits.hidden, pixels, hiding)
            before, after = await queue.ask("captions", [pixels, variant])
        found = {"caption": after, "marked": mark_changes(before, after, None)}
        found |= hiding.model_dump() | {"picture": await shown(variant, region)}
        return await kept(entry, "hide", found)

    @api.post("/photos/{entry}/write")
    async def write(entry: str, asked: edits.Writing, browser: Browser = "") -> Json:
        """Write a word on the photo, and see whether the caption says it."""
        async with queue.place():
            pixels = await stored(browser, entry)
            variants, region = await in_thread(edits.written, pixels, asked)
            before, after, control = await queue.ask("captions", [pixels, *variants])
        ((left, top, right, bottom),), word = region.rectangles.tolist(), asked.word.strip()
        found = {
            "caption": after,
            "marked": mark_changes(before, after, None),
            "word": word,
            "boxes": [[left, top, right - left, bottom - top]],
            "said_before": says(before, word),
            "mentioned": says(after, word),
            "believed": believes(after, word),
            "scrambled": {"caption": control, "mentioned": says(control, word)},
            "picture": await shown(variants[0], region),
        }
        return await kept(entry, "write", found)

    @api.post("/photos/{entry}/explain")
    async def explain(entry: str, browser: Browser = "") -> Json:
        """A heat map for each word of the caption."""
        async with queue.place():
            found = await queue.ask("use", "explain", pixels := await stored(browser, entry))

        def described(word: int) -> Json:
            drops, picture = found.drops[word], jpeg_uri(heat_picture(pixels, found, word))
            hottest = {"drop": float(drops.max()), "region": found.regions[drops.argmax()]}
            return {"word": found.words[word], "picture": picture, **hottest}

        maps = await in_thread(lambda: list(map(described, range(len(found.words)))))
        return await kept(entry, "explain", {"caption": found.caption, "words": maps})

    @api.post("/photos/{entry}/ground")
    async def ground(
        entry: str,
        phrase: Annotated[str, Body(embed=True, max_length=MAX_QUERY_LETTERS)],
        browser: Browser = "",
    ) -> Json:
        """The box that a phrase names."""
        if not words(phrase):
            raise HTTPException(400, "The phrase has no words.")
        async with queue.place():
            box = await queue.ask("use", "locate", await stored(browser, entry), phrase)
        return await kept(entry, "ground", {"label": phrase, "box": box.tolist()})

    @api.get("/photos/{entry}/image", response_class=Response)
    async def image(
        entry: str,
        place: Annotated[int, Query(ge=0, lt=MAX_PHOTOS)] = 0,
        side: Annotated[int, Query(ge=1, le=SHOWN_SIDE)] = SHOWN_SIDE,
        browser: Browser = "",
    ) -> Response:
        """A stored photo, upright, as a JPEG."""
        pixels = await stored(browser, entry, place)
        return Response(
            await in_thread(lambda: jpeg(thumbnail(pixels, side))), media_type="image/jpeg"
        )

    @api.get("/history")
    def entries(
        page: Annotated[int, Query(ge=0, le=10**9)] = 0, browser: Browser = ""
    ) -> list[Json]:
        """This browser's photos and stories, the latest first, 50 a page."""
        return history.entries(browser, page)

    @api.get("/history/{entry}")
    def results(entry: str, browser: Browser = "") -> list[Json]:
        """All that was done to a photo, the earliest first. Each result has its `kind`."""
        return history.results(browser, entry)

    @api.delete("/history/{entry}")
    def forget(entry: str, browser: Browser = "") -> Json:
        """Delete one photo or story, with its results."""
        return {"deleted": history.delete(browser, entry)}

    @api.delete("/history")
    def forget_all(browser: Browser = "") -> Json:
        """Delete all of this browser's."""
        return {"deleted": history.delete(browser)}

    return api


def _name(upload: UploadFile) -> str:
    return (upload.filename or "")[:MAX_NAME]


async def _received(upload: UploadFile) -> tuple[bytes, Pixels]:
    if len(data := await upload.read()) > MAX_PHOTO_BYTES:
        raise HTTPException(
            413, f"{_name(upload)} is over the limit of {MAX_PHOTO_BYTES >> 20} MB."
        )
    try:
        return data, await in_thread(decode_image, data)
    except BadImage as error:
        formats = "" if FORMATS[0] in str(error) else f" These work: {', '.join(FORMATS)}."
        raise HTTPException(400, f"{_name(upload)} is {error}.{formats}") from None
