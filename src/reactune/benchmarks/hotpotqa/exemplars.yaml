# Written for this project: no question or passage here comes from HotpotQA.
# `on_miss` limits an exemplar to the setting whose observations it shows.
- question: In which city was the author of the novel Frankenstein born?
  steps:
    - thought: I need to find the author of Frankenstein, then where that person was born.
      tool: search
      input: Frankenstein
      observation: Frankenstein is a Gothic novel of 1818 by the English writer Mary Shelley. It tells of a young scientist who builds a living creature.
    - thought: The author is Mary Shelley. Now I need her birthplace.
      tool: search
      input: Mary Shelley
      observation: Mary Shelley (30 August 1797 - 1 February 1851) was an English novelist. She was born in London, the daughter of William Godwin and Mary Wollstonecraft.
    - thought: Mary Shelley was born in London. That answers the question.
      tool: finish
      input: London
- question: Which opened first, the Sydney Harbour Bridge or the Brooklyn Bridge?
  steps:
    - thought: I need the opening year of each bridge.
      tool: search
      input: Sydney Harbour Bridge
      observation: The Sydney Harbour Bridge is a steel arch bridge in Australia. It opened in 1932 and carries trains, cars and walkers.
    - thought: The Sydney Harbour Bridge opened in 1932. Now I need the Brooklyn Bridge.
      tool: search
      input: Brooklyn Bridge
      observation: The Brooklyn Bridge crosses the East River in New York City. Designed by John A. Roebling, it opened in 1883.
    - thought: 1883 is before 1932, so the Brooklyn Bridge opened first. That answers the question.
      tool: finish
      input: Brooklyn Bridge
- question: The director of the shark film Jaws co-founded which studio in 1994?
  on_miss: suggest
  steps:
    - thought: I need to find the director of Jaws, then the studio.
      tool: search
      input: Jaws
      observation: "No page has that title. Similar: Jaws (film); Jaws (novel); Jaws 2; Jaws 3-D; Jaws: The Revenge"
    - thought: The page that I need is Jaws (film).
      tool: search
      input: Jaws (film)
      observation: Jaws is an American thriller of 1975, directed by Steven Spielberg. In it a great white shark attacks bathers at a seaside town.
    - &studio
      thought: The director is Steven Spielberg. Now I need his studio.
      tool: search
      input: Steven Spielberg
      observation: Steven Spielberg (born December 18, 1946) is an American film maker. In 1994 he founded DreamWorks with Jeffrey Katzenberg and David Geffen.
    - &dreamworks
      thought: He co-founded DreamWorks in 1994. That answers the question.
      tool: finish
      input: DreamWorks
- question: The director of the shark film Jaws co-founded which studio in 1994?
  on_miss: open_best
  steps:
    - thought: I need to find the director of Jaws, then the studio.
      tool: search
      input: Jaws
      observation: (Jaws (film)) Jaws is an American thriller of 1975, directed by Steven Spielberg. In it a great white shark attacks bathers at a seaside town.
    - *studio
    - *dreamworks
- question: Were Edvard Grieg and Jean Sibelius both composers?
  steps:
    - thought: I need the profession of each.
      tool: search
      input: Edvard Grieg
      observation: Edvard Grieg (1843 - 1907) was a Norwegian composer and pianist. He wrote the music for Ibsen's play Peer Gynt.
    - thought: Edvard Grieg was a composer. Now I need Jean Sibelius.
      tool: search
      input: Jean Sibelius
      observation: Jean Sibelius (1865 - 1957) was a Finnish composer, best known for Finlandia and seven symphonies.
    - thought: Both were composers. That answers the question.
      tool: finish
      input: "yes"
- question: Tenzing Norgay first climbed Mount Everest with a mountaineer born in what year?
  steps:
    - thought: I need to find who climbed with Tenzing Norgay, then that person's year of birth.
      tool: search
      input: Tenzing Norgay
      observation: Tenzing Norgay was a Sherpa mountaineer. On 29 May 1953 he and Edmund Hillary became the first to stand on the summit of Mount Everest.
    - thought: He climbed with Edmund Hillary. Now I need Hillary's year of birth.
      tool: search
      input: Edmund Hillary
      observation: Sir Edmund Hillary (20 July 1919 - 11 January 2008) was a New Zealand mountaineer and explorer.
    - thought: Edmund Hillary was born in 1919. That answers the question.
      tool: finish
      input: "1919"
