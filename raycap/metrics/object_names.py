"""Which objects a caption names. The list is model-labelled, and covers COCO's 80 categories."""

from collections.abc import Iterable
from functools import lru_cache

from raycap.words import plural, words

# Singular forms; plurals are derived. A word that often means something else ("glass",
# "bag", "seat", "pitcher") is left out, as a false mention counts as a hallucination.
_SYNONYMS = """
person: man, woman, boy, girl, child, kid, baby, toddler, teenager, teen, adult, lady, guy,
  gentleman, human,
  mother, father, bride, groom, player, skier, snowboarder, surfer, skateboarder, skater,
  rider, cyclist, biker, motorcyclist, batter, catcher, umpire, chef, worker, officer, policeman,
  soldier, pedestrian, passenger, spectator, student, tourist, businessman, cowboy
bicycle: bike, mountain bike, tricycle
car: automobile, taxi, taxi cab, sedan, suv, van, minivan, jeep, limousine
motorcycle: motorbike, motor bike, motor cycle, dirt bike, moped, scooter
airplane: plane, aeroplane, air plane, aircraft, airliner, jet, jetliner, jet plane, jet airplane,
  biplane, seaplane, passenger jet, passenger plane, passenger airplane
bus: minibus, double decker bus, passenger bus
train: locomotive, tram, streetcar, train car, rail car, passenger train
truck: pickup, pickup truck, lorry, firetruck, fire engine
boat: ship, sailboat, yacht, canoe, kayak, ferry, rowboat, speedboat, motorboat, barge, gondola
traffic light: traffic signal, stoplight, stop light
fire hydrant: hydrant
stop sign:
parking meter:
bench: pew
bird: pigeon, seagull, gull, duck, goose, swan, parrot, owl, eagle, hawk, crow, sparrow, ostrich,
  pelican, heron, flamingo, peacock, hummingbird, rooster, penguin
cat: kitten, kitty, tabby cat
dog: puppy, pup, terrier, poodle, retriever, bulldog, pug, beagle, labrador, collie, husky
horse: pony, foal, stallion, mare
sheep: lamb, ram, ewe
cow: cattle, bull, ox, steer
elephant:
bear: panda, panda bear, grizzly, grizzly bear
zebra:
giraffe:
backpack: back pack, rucksack, knapsack
umbrella: parasol
handbag: hand bag, purse
tie: necktie, bowtie
suitcase: suit case, luggage, baggage, briefcase
frisbee: frisby, flying disc
skis:
snowboard: snow board
sports ball: ball, soccer ball, tennis ball
kite:
baseball bat: bat
baseball glove: mitt, baseball mitt
skateboard: skate board
surfboard: surf board
tennis racket: racket, racquet, tennis racquet
bottle:
wine glass: wineglass, glass of wine, glasses of wine, goblet
cup: mug, teacup
fork:
knife:
spoon: teaspoon
bowl:
banana:
apple:
sandwich: burger, hamburger, cheeseburger, sub sandwich
orange: tangerine, clementine, orange slice
broccoli:
carrot:
hot dog: hotdog
pizza:
donut: doughnut
cake: cupcake, cheesecake
chair: armchair, stool, recliner
couch: sofa, loveseat, love seat, futon
potted plant: houseplant, house plant, pot plant
bed:
dining table: table, dinner table
toilet: commode, urinal, toilet bowl, toilet seat
tv: television, monitor, computer monitor
laptop: laptop computer, notebook computer, macbook
mouse: computer mouse
remote: remote control, controller, remote controller
keyboard:
cell phone: cellphone, phone, smartphone, mobile phone, iphone
microwave: microwave oven
oven: stove, stovetop, toaster oven
toaster:
sink: washbasin, wash basin
refrigerator: fridge
book: paperback, textbook
clock:
vase:
scissors:
teddy bear: teddybear, teddy, stuffed bear, toy bear, stuffed animal
hair drier: hair dryer, hairdryer, blow dryer
toothbrush: tooth brush
"""
# Compounds that hold an object's name without naming that object.
_NOT_OBJECTS = """
toilet paper, toilet brush, train track, train station, bus stop, bus station, mouse pad, tv stand,
orange juice, apple juice, ball park, ball game, bike lane, bike rack, bed room, jet ski, truck bed,
flower bed, night table, coffee table, side table, end table, pool table, phone booth, dog food
"""
# Before a noun these describe it: "a baby elephant", "an orange cat".
_YOUNG_OR_OLD = ("baby", "adult", "mother")
_FRUIT_AFTER = frozenset(["an", "one", "the", "sliced", "peeled"])
_FRUIT_BEFORE = frozenset(["", "on", "in", "is", "sits", "sitting", "next", "with", "that", "are"])


def _listed(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


SYNONYMS = {
    category: _listed(names)
    for category, _, names in (
        line.partition(":") for line in _SYNONYMS.replace("\n  ", " ").split("\n")
    )
    if category
}
CATEGORY_PHRASES = sorted(category for category in SYNONYMS if " " in category)


class ObjectNames:
    """A category that is not one of COCO's is known by its own name and plural."""

    def __init__(self, categories: Iterable[str]) -> None:
        self.names = {c: [" ".join(words(c)), *SYNONYMS.get(c, [])] for c in categories if words(c)}
        # Other categories' names are still read, so that "hot dog" is never a dog.
        meanings: list[tuple[str, str | None]] = [(name, None) for name in _listed(_NOT_OBJECTS)]
        meanings += [(n, None) for c, names in SYNONYMS.items() for n in (c, *names) if " " in n]
        meanings += [(name, c) for c, names in self.names.items() for name in names[1:]]
        meanings += [(names[0], c) for c, names in self.names.items()]
        self._meaning = {
            tuple(form.split()): category
            for name, category in meanings
            for form in (name, plural(name))
        }
        self._longest = max(map(len, self._meaning))
        self._first_words = {form[0] for form in self._meaning}
        self.mentions = lru_cache(maxsize=1 << 17)(self._mentions)

    def is_name(self, phrase: str) -> bool:
        return tuple(phrase.split()) in self._meaning

    def _mentions(self, caption: str) -> tuple[str, ...]:
        """The category of each mention, in order. The longest name wins."""
        said, found, at = (*words(caption), ""), [], 0
        while at < len(said) - 1:
            sizes = range(self._longest, 0, -1) if said[at] in self._first_words else ()
            size = next((n for n in sizes if said[at : at + n] in self._meaning), 0)
            category = self._meaning[said[at : at + size]] if size else None
            if category and not (size == 1 and self._is_adjective(said, at)):
                found.append(category)
            at += size or 1
        return tuple(found)

    def _is_adjective(self, said: tuple[str, ...], at: int) -> bool:
        if said[at] == "orange":
            return not (at and said[at - 1] in _FRUIT_AFTER and said[at + 1] in _FRUIT_BEFORE)
        return said[at] in _YOUNG_OR_OLD and self._meaning.get(said[at + 1 : at + 2]) is not None
