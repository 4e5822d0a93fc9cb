"""The desk's towns, trains and hotels. They are invented, so no model knows them by heart."""

from dataclasses import dataclass
from itertools import product
from random import Random
from typing import Literal

Region = Literal["exemplar", "train", "eval"]

# Regions share no stem, so no evaluation town is a respelling of a training town.
_STEMS: dict[Region, str] = {
    "exemplar": "Dorn Kel Sand",
    "train": "Ash Bram Cald Elm Fen Gar Hol Lang Mar Nor Oak Pen Red Stan Thorn Wen Whit Yar",
    "eval": "Birch Cran Dun Frost Glen Hart Lyn Moss Rook Tarn",
}
_PEOPLE: dict[Region, str] = {
    "exemplar": "Ada Omar Ines",
    "train": "Anna Ben Carla David Elena Felix Grace Hugo Iris Jonas Kira Leo Maya Noah Olga Paul Rosa Sam",
    "eval": "Tara Victor Wendy Yusuf Zoe Bruno Clara Dmitri Emma Farid",
}
_ENDINGS = ("wick", "mere", "holm", "stead", "gate", "vale")
_RIVERS = ("Alde", "Brenn", "Corve", "Isen", "Lune", "Morra", "Ravel", "Senn", "Tave", "Wend")
_PRODUCTS = ("cheese", "clocks", "glass", "honey", "lace", "paper", "pottery", "salt", "violins", "wool")
_HOTELS = ("Inn", "Lodge", "Palace", "Arms", "Hostel")
_ROUTES_PER_TOWN = 3


@dataclass(frozen=True)
class Train:
    code: str
    leaves: str
    arrives: str
    fare: int
    full: bool


@dataclass(frozen=True)
class Hotel:
    name: str
    price: int


@dataclass(frozen=True)
class Town:
    name: str
    river: str
    founded: int
    population: int
    product: str
    hotels: list[Hotel]


@dataclass(frozen=True)
class Route:
    origin: Town
    destination: Town
    trains: list[Train]
    """In order of departure. Only the first is ever full."""


class World:
    def __init__(self, seed: int) -> None:
        self._random = Random(f"desk world {seed}")
        self._codes = [f"{letter}{number}" for letter, number in product("KMRT", range(100, 1000))]
        self._random.shuffle(self._codes)
        self.people = {region: names.split() for region, names in _PEOPLE.items()}
        self.towns = {
            region: [self._town(stem + ending) for stem, ending in product(stems.split(), _ENDINGS)]
            for region, stems in _STEMS.items()
        }
        self.routes = {region: self._routes(towns) for region, towns in self.towns.items()}

        towns = [town for region in self.towns.values() for town in region]
        routes = [route for region in self.routes.values() for route in region]
        self.town_by_name = {town.name.casefold(): town for town in towns}
        self.hotel_by_name = {hotel.name.casefold(): hotel for town in towns for hotel in town.hotels}
        self.route_by_ends = {(route.origin.name, route.destination.name): route for route in routes}
        self.train_by_code = {train.code: train for route in routes for train in route.trains}

    def _town(self, name: str) -> Town:
        draw = self._random
        prices = room_prices(draw)
        return Town(
            name,
            river=draw.choice(_RIVERS),
            founded=draw.randrange(1100, 1900),
            population=draw.randrange(21, 100) * 100,
            product=draw.choice(_PRODUCTS),
            hotels=[Hotel(f"{name} {kind}", prices.pop()) for kind in draw.sample(_HOTELS, 3)],
        )

    def _routes(self, towns: list[Town]) -> list[Route]:
        return [
            Route(origin, destination, self._trains())
            for origin in towns
            for destination in self._random.sample([t for t in towns if t is not origin], _ROUTES_PER_TOWN)
        ]

    def _trains(self) -> list[Train]:
        draw = self._random
        minutes, fares = draw.randrange(35, 115, 5), draw.sample(range(12, 60), 3)
        starts = [hour * 60 + draw.randrange(0, 120, 5) for hour in (6, 11, 16)]
        full = [draw.random() < 0.3, False, False]
        return [
            Train(self._codes.pop(), _clock(start), _clock(start + minutes), fare, is_full)
            for start, fare, is_full in zip(starts, fares, full, strict=True)
        ]


def room_prices(draw: Random) -> list[int]:
    return draw.sample(range(40, 100), 3)


def _clock(minutes: int) -> str:
    return f"{minutes // 60:02}:{minutes % 60:02}"
