# Ways to ask. Exemplars and training tasks use `train`; evaluation uses `eval` alone.
river:
  train:
    - "Which river does {town} lie on?"
    - "Name the river at {town}."
    - "What river flows through {town}?"
    - "I am visiting {town}. Which river will I see?"
  eval:
    - "On which river is {town} built?"
    - "Tell me the name of the river that passes {town}."
year:
  train:
    - "When was {town} founded?"
    - "In what year was {town} founded?"
    - "Give me the founding year of {town}."
    - "I am writing about {town}. What year does it date from?"
  eval:
    - "Which year saw the founding of {town}?"
    - "Do you know the year when {town} was founded?"
population:
  train:
    - "How many inhabitants does {town} have?"
    - "What is the population of {town}?"
    - "How many people live in {town}?"
    - "Look up the number of inhabitants of {town}."
  eval:
    - "How large is the population of {town}?"
    - "Tell me how many inhabitants there are in {town}."
product:
  train:
    - "What is {town} known for?"
    - "Which product is {town} famous for?"
    - "Name the product that {town} is known for."
    - "I want a souvenir from {town}. What is its best-known product?"
  eval:
    - "For what product do people know {town}?"
    - "Tell me what {town} is best known for."
times:
  train:
    - "What is {first} times {second}?"
    - "Multiply {first} by {second}."
    - "Work out {first} * {second} for me."
    - "I need the product of {first} and {second}."
  eval:
    - "How much is {first} multiplied by {second}?"
    - "Please compute {first} times {second}."
plus:
  train:
    - "What is {first} plus {second}?"
    - "Add {first} and {second}."
    - "Work out {first} + {second} for me."
    - "I need the sum of {first} and {second}."
  eval:
    - "How much is {first} added to {second}?"
    - "Please compute {first} plus {second}."
minus:
  train:
    - "What is {first} minus {second}?"
    - "Subtract {second} from {first}."
    - "Work out {first} - {second} for me."
    - "I need the result of {first} minus {second}."
  eval:
    - "How much is {first} less {second}?"
    - "Please compute {first} minus {second}."
timetable:
  train:
    - "When does the first train from {origin} to {destination} leave?"
    - "What time is the earliest train from {origin} to {destination}?"
    - "Give me the departure time of the first train from {origin} to {destination}."
    - "I am in {origin}. When does the first train to {destination} go?"
    - "Find the earliest departure from {origin} for {destination}."
    - "I want to reach {destination} from {origin}. When does the first train leave?"
  eval:
    - "How early can I leave {origin} by train for {destination}?"
    - "At what time does the day's first train depart from {origin} to {destination}?"
    - "Tell me when the earliest {origin} to {destination} train sets off."
seat:
  train:
    - "Book a seat on train {train} for {person}, and give me the reference."
    - "Reserve {person} a seat on {train}. What is the reference?"
    - "{person} needs a seat on train {train}. Book it and tell me the reference."
    - "Please book {train} for {person}. I need the reference."
    - "Get a seat for {person} on {train} and report the booking reference."
    - "I am {person}. Book me on train {train} and tell me my reference."
  eval:
    - "Put {person} on train {train} and let me have the reference."
    - "Can you make a reservation on {train} for {person}? Reply with the reference."
    - "One seat on {train}, in the name of {person}, please. Which reference does it get?"
email:
  train:
    - "Email {address} that {note}."
    - "Send an email to {address} saying that {note}."
    - "Write to {address}: {note}."
    - "Please tell {address} by email that {note}."
    - "I need {address} to know that {note}. Send an email."
    - "Send the message \"{note}\" to {address}."
  eval:
    - "Let {address} know by mail that {note}."
    - "Could you drop {address} an email to say that {note}?"
    - "A quick email for {address}, please: {note}."
no_tool:
  train:
    - "{person} is travelling to {town}. Where is {person} going?"
    - "My name is {person} and I live in {town}. Where do I live?"
    - "Repeat the name of this town: {town}."
    - "{person} was born in {town}. What is the birthplace of {person}?"
    - "Which town is named in this sentence? {person} loves {town}."
    - "I told {person} to wait in {town}. In which town is {person} waiting?"
  eval:
    - "{person} has just moved to {town}. Which town did {person} move to?"
    - "A postcard from {person} says: greetings from {town}. Where was it written?"
    - "Our guest {person} comes from {town}. Remind me where {person} is from."
fare:
  train:
    - "What do {count} tickets for the first train from {origin} to {destination} cost?"
    - "We are {count} people on the earliest train from {origin} to {destination}. What is the total fare?"
    - "Work out the price of {count} fares on the first train from {origin} to {destination}."
    - "How much will {count} passengers pay for the first train from {origin} to {destination}?"
  eval:
    - "A group of {count} takes the day's first train from {origin} to {destination}. What do they pay in all?"
    - "Tell me the total for {count} tickets from {origin} to {destination} on the earliest train."
hotel:
  train:
    - "Book the cheapest hotel in {town} for {person} for {nights} nights, and give me the reference."
    - "{person} needs {nights} nights in {town}. Book the cheapest hotel and tell me the reference."
    - "Reserve {nights} nights for {person} at the hotel in {town} with the lowest price. What is the reference?"
    - "Find the cheapest room in {town} and book it for {person}, {nights} nights. I need the reference."
  eval:
    - "Put {person} up for {nights} nights in the least expensive hotel of {town}. Reply with the reference."
    - "Can you get {person} the cheapest stay of {nights} nights in {town}? Let me have the reference."
journey:
  train:
    - "Book {person} on the first train from {origin} to {destination} that has a seat, and give me the reference."
    - "{person} needs the earliest free seat from {origin} to {destination}. Book it and tell me the reference."
    - "Reserve the earliest available train from {origin} to {destination} for {person}. What is the reference?"
    - "Get {person} from {origin} to {destination} as early as possible. I need the booking reference."
  eval:
    - "Put {person} on the soonest train with room from {origin} to {destination}. Reply with the reference."
    - "Can you make the earliest possible reservation from {origin} to {destination} for {person}? Let me have the reference."
confirmation:
  train:
    - "Book {person} on the first train from {origin} to {destination}, and email the reference to {address}."
    - "{person} needs the earliest seat from {origin} to {destination}. Book it and send {address} the reference."
    - "Reserve the first train from {origin} to {destination} for {person}, then write to {address} with the reference."
    - "Get {person} the earliest train from {origin} to {destination}. The reference goes by email to {address}."
  eval:
    - "Put {person} on the day's first train from {origin} to {destination} and mail {address} the reference."
    - "Can you make the earliest reservation from {origin} to {destination} for {person}, and let {address} know the reference?"
trip:
  train:
    - "Book {person} the first train from {origin} to {destination} and {nights} nights in its cheapest hotel. Give me the room's reference."
    - "{person} needs the earliest seat from {origin} to {destination}, then the cheapest hotel there for {nights} nights. What is the hotel reference?"
    - "Reserve the first train from {origin} to {destination} for {person}, and the cheapest room there for {nights} nights. I need the room's reference."
    - "Plan a trip for {person}: earliest train from {origin} to {destination}, cheapest hotel, {nights} nights. Book both and tell me the hotel reference."
  eval:
    - "Put {person} on the day's first train from {origin} to {destination}, and in the least expensive hotel there for {nights} nights. Reply with the hotel's reference."
    - "Can you book {person} the earliest {origin} to {destination} train, plus {nights} nights at the cheapest hotel on arrival? Let me have the room's reference."
