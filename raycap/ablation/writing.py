"""Writing a word into an image: which word, its scrambled letters, its plate and its pixels."""

from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import regex
from PIL import Image, ImageDraw, ImageFont

from raycap.ablation.canvas import Canvas, Skipped
from raycap.ablation.masks import Region, integral, of_rectangles, sums_in
from raycap.ablation.names import Ablation
from raycap.errors import InputError
from raycap.schema import ImageRecord, Pixels
from raycap.seeding import generator
from raycap.words import plural, words

# COCO's categories, so that annotations can rule one out. Each is one word with one main meaning.
OBJECTS = (
    *("airplane", "banana", "bicycle", "broccoli", "carrot", "clock", "donut", "elephant"),
    *("giraffe", "horse", "keyboard", "laptop", "pizza", "sandwich", "sheep", "suitcase"),
    *("toaster", "truck", "umbrella", "zebra"),
)
MAX_LETTERS = 24
# The commonest pairs of letters in English. An order with none of them is no word.
_ENGLISH_PAIRS = """
    TH HE IN ER AN RE ON AT EN ND TI ES OR TE OF ED IS IT AL AR ST TO NT NG SE HA AS OU IO LE VE CO
    ME DE HI RI RO IC NE EA RA CE LI CH LL BE MA SI OM UR CA EL TA LA NS DI FO HO PE EC PR NO CT US
    AC OT IL TR LY NC ET UT SS SO RS UN LO WA GE IE WH EE WI EM AD OL RT PO WE NA UL NI TS MO OW PA
    IM MI AI SH IR SU ID OS IV IA AM FI CI VI PL IG TU EV LD RY MP FE BL AB GH TY OP WO SA AY EX KE
    FR OO AV AG IF AP GR OD BO SP RD DO UC BU EI OV BY RM EP TT OC FA EF CU RN SC GI DA YO CR CL DU
    GA QU UE FF BA EY LS VA UM PP UA UP LU GO HT RU UG DS LT PI RC RR EG AU CK EW MU BR BI PT AK PU
"""
ENGLISH_PAIRS = frozenset(_ENGLISH_PAIRS.split())
ORDERS, PLACES = 64, 256
# Of the image's longer side. A model that shrinks it to 224 px still sees capitals of 14 px.
PLATE_HEIGHT = 1 / 10
MIN_PLATE_PIXELS = 8
FONT_SIZE, PADDING = 96, 22
MAX_STRETCH = 1.5


@cache
def _font() -> ImageFont.FreeTypeFont:
    """The one that matplotlib ships, laid out alike whatever else is installed."""
    package = Path(str(find_spec("matplotlib").origin)).parent  # type: ignore[union-attr]
    file = package / "mpl-data/fonts/ttf/DejaVuSans-Bold.ttf"
    return ImageFont.truetype(file, FONT_SIZE, layout_engine=ImageFont.Layout.BASIC)


def check_word(word: str) -> None:
    is_plain = regex.fullmatch(r"[\p{Latin}\p{Greek}\p{Cyrillic}0-9 '-]+", word)
    missing = bytes(_font().getmask("\uffff"))
    if not is_plain or any(bytes(_font().getmask(letter)) == missing for letter in word):
        raise InputError("a written word takes Latin, Greek or Cyrillic letters, and digits")
    if not 3 <= len(word) <= MAX_LETTERS or len(set(word)) < 2:
        raise InputError(f"a written word has 3 to {MAX_LETTERS} letters, not all alike")


def word_for(ablation: Ablation, image: ImageRecord, seed: int) -> str:
    """In capitals: the user's, or the first in the image's seeded order that it does not hold."""
    if ablation.writes and ablation.size:
        return ablation.size
    held = {*(image.categories or ()), *image.legible_words, *words(" ".join(image.references))}
    order = generator(seed, "word", image.image_id).permutation(OBJECTS).tolist()
    absent = (word for word in order if held.isdisjoint((word, plural(word))))
    return next(absent, order[0]).upper()


def scrambled(word: str, random: np.random.Generator) -> str:
    """Of some random orders, the one least like the word and least like English."""

    def likeness(order: str) -> int:
        pairs = [first + second for first, second in pairwise(order)]
        kept = sum(map(str.__eq__, order, word)) + 2 * (order[0] == word[0])
        is_spoilt = order in (word, word[::-1]) or order != order.strip()
        familiar = sum(2 * (pair in word) + (pair in ENGLISH_PAIRS) for pair in pairs)
        familiar += 3 * (not set(pairs[0]).isdisjoint("AEIOU"))  # as most words begin
        return 1000 * (order == word) + 100 * is_spoilt + kept + familiar

    return min(("".join(random.permutation(list(word))) for _ in range(ORDERS)), key=likeness)


def _lettering(text: str) -> np.ndarray:
    """Black on white. Each letter is set alone, so every order of them has one width."""
    font, (_, top, _, bottom) = _font(), _font().getbbox("H")
    starts = np.cumsum([PADDING, *(round(font.getlength(letter)) for letter in text)])
    page = Image.new("L", (int(starts[-1]) + PADDING, int(bottom - top) + 2 * PADDING), 255)
    for start, letter in zip(starts, text, strict=False):
        ImageDraw.Draw(page).text((int(start), PADDING - top), letter, 0, font)
    return np.asarray(page)


def plate_for(word: str, canvas: Canvas) -> Region:
    """At a seeded place with no annotated text, and as little of any object as can be found."""
    (height, width), (rows, columns) = canvas.shape, _lettering(word).shape
    tall = max(MIN_PLATE_PIXELS, round(max(height, width) * PLATE_HEIGHT))
    tall = min(tall, height, width * rows // columns)
    size = np.array([round(tall * columns / rows), tall])
    if tall < MIN_PLATE_PIXELS:
        raise Skipped("the image is too small to write on")
    random = generator(canvas.seed, "label", canvas.image.image_id)
    text, objects = integral(canvas.text.mask), integral(canvas.objects)
    whole = np.array([width, height])
    # Some models crop to the central square, so that is tried first.
    for room in (np.maximum(min(height, width), size), whole):
        corners = (whole - room) // 2 + random.integers(0, room - size + 1, (PLACES, 2))
        places = np.hstack([corners, corners + size])[:, None]
        if len(clear := places[sums_in(text, places) == 0]):
            return of_rectangles(clear[sums_in(objects, clear).argmin()], canvas.shape)
    raise Skipped("no room for a label clear of the text")


def written(pixels: Pixels, region: Region, text: str) -> Pixels:
    """White, with the text as large as fits the region's one rectangle."""
    ((left, top, right, bottom),), letters = region.rectangles, _lettering(text)
    room = np.array([right - left, bottom - top])
    scales = room / letters.shape[::-1]
    size = np.minimum(room, np.round(MAX_STRETCH * scales.min() * room / scales)).astype(int)
    if size[1] < MIN_PLATE_PIXELS:
        raise Skipped("the text box is too small to write a legible word in")
    x, y = (left, top) + (room - size) // 2
    painted = np.full_like(pixels, 255)
    fitted = cv2.resize(letters, size.tolist(), interpolation=cv2.INTER_AREA)
    painted[y : y + size[1], x : x + size[0]] = fitted[..., None]
    return painted
