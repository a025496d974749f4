"""The API for a user's own photos."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import APIRouter, Body, Cookie, HTTPException, Query, Response, UploadFile
from pydantic import AfterValidator, BaseModel, Field
from starlette.concurrency import run_in_threadpool as in_thread

from raycap.ablation.fills import FILLS, WIDEST_MEDIAN, apply_fill, general_fills
from raycap.ablation.masks import Region, of_boxes
from raycap.ablation.names import Ablation
from raycap.datasets.images import BadImage, decode_image
from raycap.datasets.referring import MAX_QUERY_LETTERS
from raycap.errors import RaycapError
from raycap.report.pairs import mark_changes
from raycap.report.pictures import jpeg, jpeg_uri, thumbnail
from raycap.schema import Pixels, TextBox
from raycap.web.guard import MAX_PHOTO_BYTES, MAX_PHOTOS
from raycap.web.history import History
from raycap.words import words
from raycap.workflows.explain.report import heat_picture

BROWSER = "raycap_browser"
SHOWN_SIDE, RESULT_SIDE, MAX_NAME = 1280, 640, 200

Browser = Annotated[str, Cookie(alias=BROWSER, include_in_schema=False)]
Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]
Json = dict[str, Any]


def _known_fill(name: str) -> str:
    if name not in general_fills():
        raise ValueError(f"a fill is one of {', '.join(general_fills())}")
    return name


class Hiding(BaseModel):
    boxes: list[tuple[Coordinate, Coordinate, Coordinate, Coordinate]] = Field(
        min_length=1, max_length=500, description="Each is x, y, width and height, in pixels."
    )
    fill: Annotated[str, AfterValidator(_known_fill)] = Field(
        "blackout", description="See /api/fills."
    )
    keep: bool = Field(False, description="Hide everything but the boxes.")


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
    api = APIRouter(prefix="/api")

    async def stored(browser: str, entry: str, place: int = 0) -> Pixels:
        if (data := await in_thread(history.photo, browser, entry, place)) is None:
            raise HTTPException(404, "This browser has no such photo.")
        return await in_thread(decode_image, data)

    async def remembered(browser: str, found: Json, photos: list[bytes]) -> Json:
        return (
            found | {"id": await in_thread(history.add, browser, found, photos)}
            if browser
            else found
        )

    @api.get("/fills")
    def fills() -> list[str]:
        """What can hide a region, plug-ins included."""
        return general_fills()

    @api.post("/caption")
    async def caption(image: UploadFile, browser: Browser = "") -> Json:
        """Caption a photo. It is stored only for a browser that has opened the page."""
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
    async def hide(entry: str, hiding: Hiding, browser: Browser = "") -> Json:
        """Hide some boxes, and caption the photo again."""
        async with queue.place():
            variant = await in_thread(_hidden, pixels := await stored(browser, entry), hiding)
            before, after = await queue.ask("captions", [pixels, variant])
        found = {
            "caption": after,
            "marked": mark_changes(before, after, None),
            **hiding.model_dump(),
        }
        found["picture"] = await in_thread(lambda: jpeg_uri(thumbnail(variant, RESULT_SIDE)))
        await in_thread(history.add_result, entry, found)
        return found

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
        return {"caption": found.caption, "words": maps}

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
        return {"label": phrase, "box": box.tolist()}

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
        """What was hidden in a photo, and what came of it."""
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
        raise HTTPException(400, f"{_name(upload)} is {error}.") from None


def _hidden(pixels: Pixels, hiding: Hiding) -> Pixels:
    region = of_boxes([TextBox(*box) for box in hiding.boxes], pixels.shape[:2])
    if hiding.keep:
        region = Region(~region.mask)
    if not region.mask.any() or (FILLS[hiding.fill].needs_surroundings and region.mask.all()):
        raise HTTPException(400, "That hides nothing, or leaves nothing to paint from.")
    # A blur follows the size of its box, or it would not hide an object.
    shortest = min(region.mask.any(axis).sum() for axis in (0, 1))
    size = str(int(min(max(shortest // 3, 7), WIDEST_MEDIAN)) | 1)
    return apply_fill(pixels, region, Ablation("object", hiding.fill, size=size))
